"""What is done to a program once it has been imported."""
