"""The formula for each standard op."""

from qnnkit.references import Reference
from qnnkit_cpu.references import elementwise

REFERENCES = [value for module in (elementwise,) for value in vars(module).values() if isinstance(value, Reference)]
