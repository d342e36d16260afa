"""Pattern matching and rewrite rules."""
