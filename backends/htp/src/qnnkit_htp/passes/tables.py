"""The rule that turns a function of one fixed-point tensor, however many ops it was made of, into a lookup."""

from typing import Any

import numpy as np

from qnnkit import Builder, Pass, sizes
from qnnkit.passes import rule_for
from qnnkit_htp.ir.primitives import Primitive, elementwise, moved, primitive, value
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import Read, load, stored_type


def _is_scalar_constant(read: Read) -> bool:
    return not isinstance(read.source, str) and read.source.data is not None and read.source.size == 1


def _argument(step: Primitive) -> Read | None:
    """The one read that a step is a function of, if a table of it is worth its size."""
    if step.kernel != "map" or not step.out.quantization or step.out.dtype.bits > 16 or step.view:
        return None
    varying = [read for read in step.reads if not _is_scalar_constant(read)]
    if len(varying) != 1 or isinstance(varying[0].source, str) or varying[0].tensor.data is not None:
        return None
    dtype = stored_type(varying[0].tensor.dtype)
    worthwhile = dtype.bits == 8 or (dtype.bits == 16 and sizes.bounds(step.out.size)[1] >= 1 << 16)
    return varying[0] if dtype.is_integer and worthwhile else None


@rule_for(Primitive, _argument, priority=Pass.LATE)
def tabulate(g: Builder, step: Primitive) -> Any:
    """The table is the step itself on every stored value, and is folded like any constant step."""
    argument = _argument(step)
    assert argument and step.epilogue
    dtype = stored_type(argument.tensor.dtype)
    every = g.constant(np.arange(1 << dtype.bits).astype(dtype.numpy))
    repeated = Access(every.shape, (0,))
    loads = [value(every) if read == argument else load(Read(read.source, repeated)) for read in step.reads]
    table = elementwise(g, step.epilogue.term(loads), step.out.type.with_shape(every.shape))
    x = moved(g, argument, step.out.type.with_dtype(dtype))
    return primitive(g, "lookup", [x, table], step.out.type)
