"""Runs a bundle: logits, sampling, chat and scores."""
