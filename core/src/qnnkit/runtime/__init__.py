"""What users hold: backends, contexts, graphs and models."""
