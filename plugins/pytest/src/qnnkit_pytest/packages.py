"""The suite for an op package."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from qnnkit import (
    Array,
    Backend,
    Capability,
    DType,
    Kernel,
    KernelFlag,
    OpDef,
    OpPackage,
    Plugins,
    Rule,
    TensorType,
    Trace,
    open_backend,
)
from qnnkit.passes import CompiledRule
from qnnkit_pytest.examples import Example
from qnnkit_pytest.generation import declared_examples, is_valid, pattern_examples, with_edge_values
from qnnkit_pytest.suite import Suite, blaming
from qnnkit_pytest.table import EXAMPLES
from qnnkit_pytest.tiles import tiles

_REMEDY = "add one to the test class's `examples`"
_FIRINGS_CHECKED = 24


class PackageConformance(Suite):
    """Checks each op, kernel and rule of a package on a backend against the references on `cpu`."""

    package: ClassVar[OpPackage | str]
    """The package, or an installed one's name."""
    backend: ClassVar[str] = "htp"
    """Where the kernels run: "htp", or "qualcomm" for inside Qualcomm's library. Rules are always traced on `htp`."""
    options: ClassVar[Mapping[str, Any]] = {}
    """That backend's options. `prefer_kernels` is set, if it has that."""
    examples: ClassVar[Sequence[Example]] = ()
    """More cases, for what the declarations do not reach. They are never passed over."""
    edge_values: ClassVar[bool] = True
    """Whether kernels must also agree on infinities, NaN, subnormals and float16's extremes."""

    @property
    def _package(self) -> OpPackage:
        return Plugins.installed().op_package(self.package) if isinstance(self.package, str) else self.package

    def cases(self) -> Mapping[str, Mapping[str, object]]:
        package = self._package
        return {
            "op": {op.op_name: op for op in package.ops},
            "kernel": {f"{each.name}-{each.op.__name__}-{i}": each for i, each in enumerate(package.kernels)},
            "rule": {rule.__name__: rule for rule in package.rules},
        }

    def test_op(self, op: type[OpDef]) -> None:
        """It has a reference or a decomposition, which fits its inference and agrees with the other."""
        package = self._package
        decomposes = op.decompose is not OpDef.decompose
        assert decomposes or any(each.op is op for each in package.references), "it has no reference or decomposition"
        with open_backend("cpu", [package]) as cpu, open_backend("cpu", [replace(package, references=())]) as plain:
            examples = list(self._examples_of(op, cpu))
            assert examples, f"no generated example is valid: {_REMEDY}"
            for example in examples:
                with blaming(example):
                    expected = example.run(cpu)
                    if decomposes:
                        self.compare(example.run(plain), expected)
                    if op.tiling:
                        for part, index in tiles(example, op, expected):
                            with blaming(f"its tiling does not hold for the part {part}"):
                                self.compare(part.run(cpu), [expected[0][index]])

    def test_kernel(self, kernel: Kernel) -> None:
        """It computes what the reference does, also where a cheaper kernel would hide it."""
        package = _with_only(self._package, kernel)
        name, reached = f"{package.name}::{kernel.name}", 0
        with open_backend("cpu", [package]) as cpu, self._open(package) as backend:
            for example, options in self._trials(kernel, cpu):
                if not _suits(backend, example, options):
                    continue
                values = " (edge values, which `edge_values = False` leaves out)" * options.pop("edges", False)
                with (
                    blaming(f"kernel '{name}' on {example}{values} with {options}"),
                    backend.create_context() as context,
                ):
                    # Only `htp` can keep float32, and so keep its own kernels' rounding out of the comparison.
                    graph = context.create_graph("example", relaxed_precision=self.backend != "htp")
                    feeds = example.build(graph, **options)
                    graph.finalize()
                    if name in (node.kernel for node in graph.describe().nodes):
                        reached += 1
                        if KernelFlag.IS_CONST in kernel.flags:  # It will only ever see zeros.
                            feeds = {key: np.zeros_like(array) for key, array in feeds.items()}
                        results, expected = graph.execute(feeds), example.run(cpu, **options)
                        self.compare(_to_within_a_step(results, graph.outputs, expected), expected)
        assert reached, f"kernel '{name}' accepts no generated example: {_REMEDY}"

    def test_rule(self, rule: type[Rule]) -> None:
        """It fires on some graph, keeps each graph's result, and leaves one that can run."""
        fired, misses = 0, []
        with open_backend("cpu", [self._package]) as cpu, open_backend("htp", [self._package]) as htp:
            for example in self._graphs_for(CompiledRule(rule, cpu.catalog), cpu):
                if fired >= _FIRINGS_CHECKED and example not in self.examples:
                    break
                for relaxed in (False, True):
                    with blaming(f"rule {rule.__name__} on {example}"), htp.create_context() as context:
                        graph = context.create_graph("example", relaxed_precision=relaxed)
                        feeds = example.build(graph)
                        with Trace([rule.__name__], check=True, inputs=feeds) as trace:
                            graph.finalize()
                        misses += [f"on {example}, {miss.reason}" for miss in trace.misses if miss.node]
                        if any(firing.rule == rule.__name__ for firing in trace.firings):
                            fired += 1
                            results = list(graph.execute(feeds).values())
                            self.compare(results, example.run(cpu), roundings=8 * relaxed)
        assert fired, "\n  ".join([f"rule {rule.__name__} fires on no generated example: {_REMEDY}", *misses[:3]])

    def _open(self, package: OpPackage) -> Backend:
        declared = Plugins.installed().backend(self.backend).declared_options
        preferred = {option.name: True for option in declared if option.name == "prefer_kernels"}
        return open_backend(self.backend, [package], options={**preferred, **self.options})

    def _examples_of(self, family: type[OpDef], cpu: Backend, dtype: DType | None = None) -> Iterator[Example]:
        ops = [op for op in cpu.catalog.ops.values() if issubclass(op, family)]
        yield from (each for each in (*self.examples, *EXAMPLES) if cpu.catalog.op(each.op) in ops)
        yield from (each for op in ops for each in declared_examples(op, cpu, dtype))

    def _trials(self, kernel: Kernel, cpu: Backend) -> Iterator[tuple[Example, dict[str, Any]]]:
        """Examples in each type that a kernel may take: at fixed sizes, at dynamic ones, and with edge values."""
        dtype = kernel.dtype
        for example in self._examples_of(kernel.op, cpu, dtype):
            if dtype and dtype.is_quantized:
                encodings = example.quantized(example.run(cpu), dtype)
                if is_valid(example, cpu, encodings=encodings):
                    yield example, {"encodings": encodings}
                continue
            for element in [dtype] if dtype and dtype.is_float else [DType.FLOAT32, DType.FLOAT16]:
                if is_valid(example, cpu, dtype=element):
                    yield example, {"dtype": element}
                    if self.edge_values and example not in self.examples:
                        yield with_edge_values(example), {"dtype": element, "edges": True}
                if is_valid(example, cpu, dtype=element, dynamic=True):
                    yield example, {"dtype": element, "dynamic": True}

    def _graphs_for(self, rule: CompiledRule, cpu: Backend) -> Iterator[Example]:
        yield from self.examples
        sources = [pattern_examples(pattern, cpu) for pattern in rule.patterns]
        # A pattern of one node says little about that node's inputs; its op's declaration says more.
        roots = (op for op in self._package.ops if rule.may_match(op))
        sources += [declared_examples(op, cpu) for op in roots]
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*sources))
        yield from filter(None, in_turn)


def _with_only(package: OpPackage, kernel: Kernel) -> OpPackage:
    """The other kernels stay, and accept nothing: Qualcomm's library takes one set of a package's in a process."""
    chosen = replace(kernel, cost=-math.inf, flags=kernel.flags & ~KernelFlag.IS_CONST)
    kernels = [chosen if other == kernel else replace(other, accepts=lambda _: False) for other in package.kernels]
    return replace(package, kernels=kernels if kernel in package.kernels else [*kernels, chosen], rules=())


def _suits(backend: Backend, example: Example, options: Mapping[str, Any]) -> bool:
    """A backend with no dynamic sizes has no empty tensors either."""
    is_empty = any(data and 0 in data.shape for data in example.leaves())
    return backend.has_capability(Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS) or not (
        is_empty or "dynamic" in options
    )


def _to_within_a_step(
    results: Mapping[str, Array], types: Mapping[str, TensorType], expected: Sequence[Array]
) -> list[Array]:
    """Fixed-point results that are one step from the reference's are as right: the two round differently."""
    return [
        np.where(abs(result.astype(np.int64) - wanted) <= 1, wanted, result)
        if types[name].quantization and result.shape == wanted.shape
        else result
        for (name, result), wanted in zip(results.items(), expected, strict=False)
    ]
