"""From measurements to causes and findings."""
