"""The `cpu` backend: every op as its formula in numpy. Everything else is tested against it."""

from qnnkit import hookimpl
from qnnkit.extend import Driver, Reference
from qnnkit_cpu.driver import CpuDriver
from qnnkit_cpu.references import REFERENCES


@hookimpl
def qnnkit_backends() -> list[type[Driver]]:
    """Offer the backend."""
    return [CpuDriver]


@hookimpl
def qnnkit_references() -> list[Reference]:
    """Offer the formulas, with which every backend and importer folds constants."""
    return REFERENCES
