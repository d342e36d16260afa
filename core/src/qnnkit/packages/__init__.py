"""Op packages, and the catalog of ops that a backend knows."""
