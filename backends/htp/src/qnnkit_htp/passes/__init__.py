"""What is done to a graph between its ops and its plan."""
