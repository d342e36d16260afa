"""Reads a Hugging Face model: its configuration, weights and tokenizer."""
