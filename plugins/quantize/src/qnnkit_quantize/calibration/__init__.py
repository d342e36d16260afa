"""What the float model does on the samples."""
