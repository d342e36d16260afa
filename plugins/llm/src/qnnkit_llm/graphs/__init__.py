"""The decoder as graphs: one definition, behind the inputs and outputs that each runtime wants."""
