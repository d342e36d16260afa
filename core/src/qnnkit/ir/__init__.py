"""The intermediate representation: types, tensors, nodes, and how an op is declared."""
