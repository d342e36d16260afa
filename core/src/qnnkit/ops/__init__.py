"""QNN's standard ops, with its names, parameters and channel-last layouts."""

from qnnkit.opdef import OpDef
from qnnkit.ops.casts import *  # noqa: F403
from qnnkit.ops.elementwise import *  # noqa: F403

STANDARD: dict[str, type[OpDef]] = {
    value.op_type: value
    for value in list(globals().values())
    if isinstance(value, type) and issubclass(value, OpDef) and "op_type" in vars(value)
}
