"""Which encoding each tensor gets, and the files that hold them."""
