"""The folder that a build writes."""
