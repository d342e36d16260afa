"""What a plugin needs to add a backend, a model format or a command. An op package needs only `qnnkit` itself."""

from qnnkit.base import files, overwrites
from qnnkit.base.capabilities import SIGNAL_CAPABILITIES
from qnnkit.base.errors import listed, suggest
from qnnkit.base.limits import MAX_RANK
from qnnkit.ir.arrays import largest_magnitude
from qnnkit.ir.binding import InputChecker, bind_sizes
from qnnkit.ir.builder import Operand
from qnnkit.ir.dtypes import FLOAT16_MAX
from qnnkit.ir.opdef import STANDARD_PACKAGE, Slot
from qnnkit.ir.params import REQUIRED, Number, Param
from qnnkit.ir.program import Program
from qnnkit.ir.references import Entries, Reference
from qnnkit.ir.tensor_type import format_shape
from qnnkit.ops.slices import slice_along
from qnnkit.ops.windows import Window, positions
from qnnkit.packages.arguments import flat_values, kernel_encodings, kernel_parameters
from qnnkit.packages.catalog import Catalog
from qnnkit.packages.package import Lowering
from qnnkit.plugin.driver import Driver, Executable, GraphOptions, RunControl, Target
from qnnkit.plugin.hookspecs import Command
from qnnkit.plugin.importers import CompiledModel, Importer, SourceModel, Translation, UnknownValueError, ValueLocation
from qnnkit.plugin.options import Option
from qnnkit.runtime.sources import (
    Shapes,
    constant_values,
    read_model,
    require_fixed_sizes,
    require_model,
    with_constants,
    with_shapes,
)
from qnnkit.sizes import symbol

__all__ = [
    "FLOAT16_MAX",
    "MAX_RANK",
    "REQUIRED",
    "SIGNAL_CAPABILITIES",
    "STANDARD_PACKAGE",
    "Catalog",
    "Command",
    "CompiledModel",
    "Driver",
    "Entries",
    "Executable",
    "GraphOptions",
    "Importer",
    "InputChecker",
    "Lowering",
    "Number",
    "Operand",
    "Option",
    "Param",
    "Program",
    "Reference",
    "RunControl",
    "Shapes",
    "Slot",
    "SourceModel",
    "Target",
    "Translation",
    "UnknownValueError",
    "ValueLocation",
    "Window",
    "bind_sizes",
    "constant_values",
    "files",
    "flat_values",
    "format_shape",
    "kernel_encodings",
    "kernel_parameters",
    "largest_magnitude",
    "listed",
    "overwrites",
    "positions",
    "read_model",
    "require_fixed_sizes",
    "require_model",
    "slice_along",
    "suggest",
    "symbol",
    "with_constants",
    "with_shapes",
]
