"""Running a plan on the C runtime."""
