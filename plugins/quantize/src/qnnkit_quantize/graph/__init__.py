"""The float model: made ready, read as layers, and rescaled."""
