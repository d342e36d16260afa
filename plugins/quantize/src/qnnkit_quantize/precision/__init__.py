"""Choices that are judged by their effect on the outputs: ranges, and the width of each layer."""
