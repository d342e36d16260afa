"""A model's inner tensors as further outputs."""

import logging
from collections.abc import Iterable, Mapping

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Program
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.plugin.importers import SourceModel

log = logging.getLogger(__name__)


def with_outputs(model: SourceModel, names: Iterable[str] | None = None) -> SourceModel:
    """A model for `load` that also gives these of its `tensor_names`, or all that a run computes.

    Naming a tensor inside a fused op turns fusion off.
    """
    return _WithOutputs(model, None if names is None else list(names))


class _WithOutputs(SourceModel):
    def __init__(self, model: SourceModel, names: list[str] | None) -> None:
        self.inputs = model.inputs
        self._model = model
        self._names = names

    def with_constants(self, values: Mapping[str, Array]) -> SourceModel:
        return _WithOutputs(self._model.with_constants(values), self._names)

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        translation = self._model.translate(catalog, inputs)
        names = self._model.tensor_names if self._names is None else self._names
        wanted = [name for name in names if name not in translation.program.outputs]
        hidden = [name for name in wanted if name not in translation.tensors]
        if hidden and self._names is None:
            message = "%d tensors are constant or inside fused ops, and are left out; `qnnkit check` sees inside"
            log.warning(message, len(hidden))
        elif hidden:
            translation = self._model.translate(catalog, inputs, fuse=False)
            if absent := [name for name in hidden if name not in translation.tensors]:
                raise QnnError(
                    ErrorCode.COMMON_ERROR_INVALID_ARGUMENT,
                    f"tensor {listed(absent)} cannot be an output.",
                    "it is a constant, only a size, or unused, so no run computes it.",
                    "leave it out.",
                )
            log.warning("%s lies inside a fused op, so fusing is off, which may change rounding", listed(hidden))
        g = Builder(translation.program, catalog)
        for name in wanted:
            if place := translation.tensors.get(name):
                g.source = name
                moved = place.perm != tuple(range(place.tensor.rank))
                g.program.set_output(name, g.Transpose(place.tensor, perm=place.perm) if moved else place.tensor)
        return g.program
