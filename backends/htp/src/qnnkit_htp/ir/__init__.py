"""The primitives that ops are lowered to."""
