"""The suite for a backend."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar
from unittest import SkipTest

import numpy as np

from qnnkit import Backend, Capability, ErrorCode, OpDef, QnnError, open_backend, ops
from qnnkit.extend import Driver
from qnnkit_pytest.examples import Example, exactly, real
from qnnkit_pytest.generation import declared_examples, with_edge_values
from qnnkit_pytest.probes import PROBES, REFUSED_WITHOUT, X, expect_error, relu_graph
from qnnkit_pytest.suite import Suite, blaming
from qnnkit_pytest.table import EXAMPLES


class BackendConformance(Suite):
    """Checks a backend's ops against the references on `cpu`, each capability that it claims, and its error codes."""

    backend: ClassVar[str | type[Driver]]
    """An installed backend's name, a QNN library's path, or a driver class."""
    supported_ops: ClassVar[Collection[str] | None] = None
    """The ops that must run; by default, all. It may refuse another with a `QnnError`, but not get it wrong."""
    float32: ClassVar[bool] = True
    """Whether it can do without relaxed precision."""

    def cases(self) -> Mapping[str, Mapping[str, object]]:
        names = dict.fromkeys(example.op for example in EXAMPLES)
        with self.open() as backend:
            claimed = [each for each in Capability if backend.has_capability(each)]
        return {
            "op": {name: ops.STANDARD[name] for name in names},
            "claimed": {each.name: each for each in claimed},
            "lacking": {each.name: each for each in REFUSED_WITHOUT if each not in claimed},
        }

    def open(self) -> Backend:
        """Open the backend. Override this to pass it options."""
        return open_backend(self.backend)

    def may_refuse(self, example: Example) -> bool:
        """Whether a `QnnError` passes. By default, for an op outside `supported_ops`. Override this to be stricter."""
        return not self._must_run(example.op)

    def test_op(self, op: type[OpDef]) -> None:
        """It agrees with the reference, in float32 and under relaxed precision."""
        refusals, total = 0, 0
        with self.open() as backend, open_backend("cpu") as cpu:
            dynamic = backend.has_capability(Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS)
            for example, options in _trials(op, cpu, dynamic=dynamic):
                total += 1
                options = options if self.float32 else {**options, "relaxed": True}
                with blaming(f"{example} with {options}"):
                    try:
                        results = example.run(backend, **options)
                    except QnnError:
                        if not self.may_refuse(example):
                            raise
                        refusals += 1
                        continue
                    self.compare(results, example.run(cpu), roundings=options.get("relaxed", 0))
        if refusals == total:
            raise SkipTest("the backend refuses this op, and is not said to support it")

    def test_claimed_capability(self, claimed: Capability) -> None:
        """It works."""
        if claimed not in PROBES:
            raise SkipTest("the Python API has no use for this capability")
        with self.open() as backend, blaming(f"the claim to {claimed.name}"):
            PROBES[claimed](backend)

    def test_lacking_capability(self, lacking: Capability) -> None:
        """Using it is an error."""
        with self.open() as backend, blaming(f"without {lacking.name}"):
            expect_error(lambda: PROBES[lacking](backend), ErrorCode.COMMON_ERROR_NOT_SUPPORTED)

    def test_error_codes(self) -> None:
        """Mistakes get QNN's codes, and leave the graph usable."""
        with self.open() as backend:
            graph = relu_graph(backend)
            wrong_index = Example("Gather", real(3), exactly([3], np.int32))
            mistakes: dict[str, tuple[Any, ErrorCode]] = {
                "finalizing twice": (graph.finalize, ErrorCode.GRAPH_ERROR_GRAPH_FINALIZED),
                "a misshapen input": (lambda: graph.execute({"x": X.T}), ErrorCode.GRAPH_ERROR_INVALID_TENSOR),
                "an invalid node": (
                    lambda: Example("Relu", real(1), real(1)).run(backend),
                    ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG,
                ),
            }
            if self._must_run("Gather"):
                mistakes["an index out of range"] = (
                    lambda: wrong_index.run(backend, relaxed=True),
                    ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
                )
            for mistake, (action, code) in mistakes.items():
                with blaming(mistake):
                    expect_error(action, code)
            self.compare([graph.execute({"x": X})["y"]], [X.clip(0)])

    def _must_run(self, op_type: str) -> bool:
        return self.supported_ops is None or op_type in self.supported_ops


def _trials(op: type[OpDef], cpu: Backend, *, dynamic: bool) -> Iterator[tuple[Example, dict[str, Any]]]:
    """The table's examples. An elementwise op takes any shape and value, so it gets generated ones too."""
    for example in (each for each in EXAMPLES if each.op == op.op_type):
        yield example, {}
        yield example, {"relaxed": True, "dynamic": dynamic}
    if issubclass(op, ops.Unary | ops.Binary):
        by_shape = itertools.groupby(declared_examples(op, cpu), lambda each: each.leaves()[0])
        for number, example in enumerate(next(examples) for _, examples in by_shape):
            yield example if number else with_edge_values(example), {}
