"""Scheduling primitives and placing their tensors in memory."""
