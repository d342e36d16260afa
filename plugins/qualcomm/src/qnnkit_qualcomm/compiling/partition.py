"""Divides an ONNX model into graphs for the NPU, and the nodes that are left to the CPU."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from qnnkit import Array, ErrorCode, QnnError, TensorType
from qnnkit.extend import Catalog, UnknownValueError, listed, require_fixed_sizes
from qnnkit_onnx.api import OnnxModel, OnnxNode
from qnnkit_onnx.edit import specialized, with_functions_inlined

_HEAVY_OPS = re.compile("Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN")
_DATA_DEPENDENT = "the size of a result depends on the data, and every size on the NPU is fixed."
_FOLLOWS = "such a node reads a tensor whose size is not fixed."
_TOO_LIGHT = "between nodes on the CPU, this is too little work for a graph on the NPU."
_NOT_A_TENSOR = "a node on the CPU reads a sequence that it makes."


class Partition:
    """Each node runs in the earliest graph that it can, so a model that only ends on the CPU has one graph.

    Constant nodes and DequantizeLinear belong to no graph: each graph that reads one has a copy. So weights stay
    constant, and quantized tensors cross from one graph to the next as integers.
    """

    def __init__(self, model: OnnxModel, types: Mapping[str, TensorType], catalog: Catalog) -> None:
        if not any(catalog.has_package(function.domain) for function in model.proto.functions):
            model = with_functions_inlined(model)
        self.model = model = specialized(model, catalog, types)
        self._catalog = catalog
        self._inputs = {name: declared for name, declared in model.inputs.items() if name in model.graph.needed}
        require_fixed_sizes(self._inputs, "every size on the NPU is fixed.")
        self.types, constants, refused = model.survey(catalog, self._inputs)
        constants = {**constants, **_empty_tensors(self.types)}
        self._nodes = {node.name: node for node in model.graph.nodes}
        self.cpu_nodes = self._owners(refused)
        """Why each node that is left to the CPU is, by its name."""
        self.folded: dict[str, Array] = {}
        """The constant outputs, and the constants that come from the inputs' sizes."""
        self._varying: list[OnnxNode] = []
        from_inputs = set(model.graph.inputs)
        varying = set(from_inputs)
        for node in model.graph.nodes:
            results = [name for name in node.outputs if name in model.graph.needed]
            reads_inputs = not from_inputs.isdisjoint(node.reads)
            from_inputs.update(results if reads_inputs else ())
            if all(name in constants for name in results):
                self.folded |= {x: constants[x] for x in results if reads_inputs or x in model.graph.outputs}
            elif node.name in self.cpu_nodes or node.op_type.startswith("Random") or varying.intersection(node.reads):
                varying.update(results)
                self._varying.append(node)
        self.graphs: list[OnnxModel] = []
        """The parts for the NPU, in order."""
        self._divide(None)

    def leave_to_cpu(self, error: QnnError) -> None:
        """Divide the model again, without the nodes that an error refuses. If that cannot help, raise the error."""
        movable = {node.name for node in self._varying}.difference(self.cpu_nodes)
        refused = {name: cause for name, cause in self._owners(error.refused_nodes).items() if name in movable}
        if not refused:
            raise error
        self.cpu_nodes |= refused
        self._divide(error)

    def computing(self, names: list[str]) -> OnnxModel:
        """The part of the model that leads from its inputs to some tensors."""
        return self.model.part(self._inputs, names)

    def _divide(self, error: QnnError | None) -> None:
        while True:
            stages = self._stages()
            outputs = [self._outputs(stage) for stage in stages]
            moved = {
                node.name: _NOT_A_TENSOR
                for stage, names in zip(stages, outputs, strict=True)
                for node in stage
                if any(name in names and name not in self.types for name in node.outputs)
            }
            if any(map(self._is_heavy, self._varying)):
                light = (stage for stage in stages if not any(map(self._is_heavy, stage)))
                moved |= {node.name: _TOO_LIGHT for stage in light for node in stage}
            if not moved:
                break
            self.cpu_nodes |= moved
        self.cpu_nodes = {name: self.cpu_nodes[name] for name in self._nodes if name in self.cpu_nodes}
        self._require_worthwhile(stages, error)
        self.graphs = [self._part(stage, names) for stage, names in zip(stages, outputs, strict=True)]

    def _stages(self) -> list[list[OnnxNode]]:
        """Nodes at even depths are the NPU's. Those that cannot be, for want of fixed sizes, join `cpu_nodes`."""
        depths: dict[str, int] = {}
        unfixed = set(self.model.graph.inputs).difference(self._inputs)
        stages: defaultdict[int, list[OnnxNode]] = defaultdict(list)
        for node in self._varying:
            types = {name: self.types.get(name) for name in node.outputs if name in self.model.graph.needed}
            if unfixed.intersection(node.reads):
                self.cpu_nodes.setdefault(node.name, _FOLLOWS)
            elif any(found and any(found.dynamic) for found in types.values()):
                self.cpu_nodes.setdefault(node.name, _DATA_DEPENDENT)
            depth = max((depths.get(name, 0) for name in node.reads), default=0)
            if node.name in self.cpu_nodes:
                depth |= 1
                unfixed.update(name for name, found in types.items() if not found or any(found.dynamic))
            elif not self._is_shared(node):
                depth += depth % 2
                stages[depth].append(node)
            depths |= dict.fromkeys(types, depth)
        return [stages[depth] for depth in sorted(stages)]

    def _is_shared(self, node: OnnxNode) -> bool:
        return node.op_type == "DequantizeLinear" and node.name not in self.cpu_nodes

    def _outputs(self, stage: list[OnnxNode]) -> list[str]:
        """What a stage computes for the model's outputs and for other nodes."""
        own, made = set(stage), {name for node in stage for name in node.outputs if name}
        final, read = self.model.graph.outputs, dict[str, None]()
        for node in reversed(self._varying):
            is_shared = self._is_shared(node)
            if node not in own and (not is_shared or node.outputs[0] in read):
                read |= dict.fromkeys(node.reads)
            if is_shared and node.inputs[0] in made and node.outputs[0] in final:
                made.add(node.outputs[0])
        return [name for name in dict.fromkeys(final) | read if name in made and name not in self.folded]

    def _part(self, stage: list[OnnxNode], outputs: list[str]) -> OnnxModel:
        own = set(stage)
        others = (node for node in self._varying if node not in own and not self._is_shared(node))
        given = {name: self.types[name] for node in others for name in node.outputs if name in self.types}
        return self.model.part(self._inputs | given, outputs, self.folded)

    def _require_worthwhile(self, stages: list[list[OnnxNode]], error: QnnError | None) -> None:
        on_cpu = [self._nodes[name] for name in self.cpu_nodes]
        packaged = [node.name for node in on_cpu if self._catalog.has_package(node.domain)]
        if stages and not packaged:
            if any(node.op_type == "If" and self._is_heavy(node) for node in on_cpu):
                self._refuse_undecided()
            return
        if error:
            raise error
        self.model.build(self._catalog, self._inputs)  # The importer's own reasons say most.
        if on_cpu and not any(map(self._is_heavy, on_cpu)):  # Such as a detector's last steps, on their own.
            return
        causes = [f"node '{name}': {self.cpu_nodes[name]}" for name in packaged or self.cpu_nodes]
        if packaged:
            summary = f"node {listed(packaged)} cannot run on the NPU, and ONNX Runtime lacks its op on the CPU."
        else:
            summary = "no part of this model is worth a graph on the NPU."
        cause = causes[0] if causes else "its outputs depend on no input's values."
        raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, summary, cause, "change that part, or run it on the CPU.")

    def _refuse_undecided(self) -> None:
        """A branch that an input chooses belongs on the NPU, once that input is a constant."""
        try:
            self.model.build(self._catalog, self._inputs)
        except QnnError as error:
            if isinstance(error, UnknownValueError):
                raise

    def _is_heavy(self, node: OnnxNode) -> bool:
        inner = (inner for body in node.subgraphs for inner in body.nodes)
        is_packaged = self._catalog.has_package(node.domain)
        return is_packaged or bool(_HEAVY_OPS.search(node.op_type)) or any(map(self._is_heavy, inner))

    def _owners(self, causes: Mapping[str, str]) -> dict[str, str]:
        """A node inside a body or a function is named after the node that holds it, and a slash."""
        owned: dict[str, str] = {}
        for name, cause in causes.items():
            while name and name not in self._nodes:
                name = name.rpartition("/")[0]
            if name:
                owned.setdefault(name, cause)
        return owned


def _empty_tensors(types: Mapping[str, TensorType]) -> dict[str, Array]:
    """As constants, since the NPU has no empty tensors."""
    return {
        name: np.empty([int(size) for size in found.shape], found.dtype.numpy)
        for name, found in types.items()
        if found.size == 0 and not any(found.dynamic)
    }
