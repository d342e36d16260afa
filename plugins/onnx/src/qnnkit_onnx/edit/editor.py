"""A model that has been read, as a graph that can be changed."""

from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from qnnkit import Array
from qnnkit_onnx.model import OnnxModel
from qnnkit_onnx.reader.structure import Attribute, OnnxGraph, OnnxNode, domain_of, text
from qnnkit_onnx.reader.tensors import Stored, element_type

_FREE_INITIALIZERS = 4  # From this IR version on, an initializer need not be an input too.


class Editor:
    """A copy of a model to change with onnx-ir. It shares the weights, which the reader has checked and loaded.

    `graph` stands for the model's own, if it is that with other names inside its bodies.
    """

    def __init__(self, model: OnnxModel, graph: OnnxGraph | None = None) -> None:
        proto, graph = model.proto, graph or model.graph
        self.values: dict[str, ir.Value] = {}
        """The tensors that the model came with, or that `replace` them, by the names that they had."""
        self.nodes: dict[OnnxNode, ir.Node] = {}
        """The same for its nodes."""
        self._taken = set(_names_in(graph))
        self._lists_initializers = proto.ir_version < _FREE_INITIALIZERS
        edges = {*graph.inputs, *graph.outputs}
        self._declared_twice = [declared for declared in proto.graph.value_info if declared.name in edges]
        main = self._graph(graph, proto.graph)
        main.opset_imports.update({domain_of(opset.domain): opset.version for opset in proto.opset_import})
        described = ("producer_name", "producer_version", "domain", "model_version", "doc_string")
        self.model = ir.Model(
            main,
            ir_version=max(proto.ir_version, _FREE_INITIALIZERS),
            functions=[*map(ir.serde.deserialize_function, proto.functions)],
            metadata_props=ir.serde.deserialize_metadata_props(proto.metadata_props),
            **{field: getattr(proto, field) for field in described},
        )
        """The model as it is now."""

    @property
    def opset(self) -> int:
        """The version of ONNX's own ops."""
        return self.model.opset_imports.get("", 0)

    def fresh(self, stem: str) -> str:
        """A name that no tensor or node has."""
        name, number = stem, 1
        while name in self._taken:
            name = f"{stem}_{(number := number + 1)}"
        self._taken.add(name)
        return name

    def constant(self, array: Array, stem: str, dtype: ir.DataType | None = None) -> ir.Value:
        """A new initializer of the main graph. `dtype` is for 4-bit integers, which arrays hold in bytes."""
        name = self.fresh(stem)
        value = ir.Value(name=name, const_value=ir.Tensor(array, dtype, name=name))
        self.model.graph.register_initializer(value)
        return value

    def add(
        self, place: ir.Graph | ir.Node, op_type: str, inputs: Sequence[ir.Value | None], stem: str, **attributes: Any
    ) -> ir.Value:
        """The result of a new node, at the end of a graph or before another node. Both are named after `stem`."""
        result = ir.Value(name=self.fresh(stem))
        node = ir.node(op_type, inputs, attributes, outputs=[result], name=self.fresh(f"{stem}/{op_type}"))
        if isinstance(place, ir.Node):
            place.prepend(node)
        else:
            place.append(node)
        return result

    def add_after(
        self, value: ir.Value, op_type: str, others: Sequence[ir.Value], stem: str, **attributes: Any
    ) -> ir.Value:
        """The same for a node that reads `value` first, and comes as soon as that is there."""
        graph, producer = value.graph, value.producer()
        assert graph is not None
        result = self.add(
            graph if producer or not len(graph) else graph[0], op_type, [value, *others], stem, **attributes
        )
        if producer:
            producer.append(result.producer())  # type: ignore[arg-type]
        return result

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Make one tensor stand for another: it takes over its readers, its name and any place among the outputs."""
        for reader, position in list(old.uses()):
            reader.replace_input_with(position, new)
        self.pass_name(old, new, f"{old.name}_replaced")
        self.values[str(new.name)] = new

    def pass_name(self, old: ir.Value, new: ir.Value, stem: str) -> None:
        """Give one tensor another's name, declared type and place among the outputs. The other is named anew."""
        old.name, new.name = self.fresh(stem), old.name
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        if old.graph is not None:
            for position, output in enumerate(old.graph.outputs):
                if output is old:
                    old.graph.outputs[position] = new

    def set_results(self, body: ir.Graph, results: Sequence[ir.Value]) -> None:
        """Make a body give other tensors of the same types. It has to compute each of them itself, and only once."""
        for position, result in enumerate(results):
            declared = body.outputs[position]
            if not result.producer() or result.graph is not body or result in results[:position]:
                result = self.add(body, "Identity", [result], f"{result.name}_copy")
            result.type, result.shape = declared.type, declared.shape
            body.outputs[position] = result

    def remove_unused(self) -> None:
        """Drop the nodes and constants that no output needs."""
        RemoveUnusedNodesPass()(self.model)
        for body in self.model.graph.subgraphs():
            for name in [name for name, value in body.initializers.items() if not value.uses()]:
                del body.initializers[name]

    def to_proto(self) -> onnx.ModelProto:
        """The model as a message, for `save` or to be read again."""
        proto = ir.serde.serialize_model(self.model)
        proto.graph.value_info.extend(self._declared_twice)
        return proto

    def _graph(self, graph: OnnxGraph, proto: onnx.GraphProto) -> ir.Graph:
        constants = {name: ir.Value(name=name, const_value=_tensor(stored)) for name, stored in graph.constants.items()}
        constant_names = [
            *(stored.name for stored in proto.initializer),
            *(x.values.name for x in proto.sparse_initializer),
        ]
        defaults = dict(zip(constant_names, constants.values(), strict=False))
        fixed = list(constants)[len(constant_names) :]  # Inputs that `with_constants` gave values.
        required, inputs = iter(graph.inputs), []
        for declared in proto.input:
            if text(declared.name) in fixed:
                continue
            if declared.name not in defaults or not self._lists_initializers:
                value = defaults.get(declared.name) or ir.Value(name=next(required))
                inputs.append(_declare(value, declared))
        self.values.update({str(value.name): value for value in (*inputs, *constants.values())})
        declarations = {text(declared.name): declared for declared in proto.value_info}
        nodes = [self._node(node, proto.node[node.position], declarations) for node in graph.nodes]
        result = ir.Graph(
            inputs,
            [],
            nodes=nodes,
            initializers=list(constants.values()),
            name=proto.name,
            doc_string=proto.doc_string,
            metadata_props=ir.serde.deserialize_metadata_props(proto.metadata_props),
        )
        for name, declared in zip(graph.outputs, proto.output, strict=True):
            value = self.values[name]
            if name in graph.captures:
                value = self.add(result, "Identity", [value], f"{name}_copy")
            result.outputs.append(_declare(value, declared))
        return result

    def _node(self, node: OnnxNode, proto: onnx.NodeProto, declarations: dict[str, onnx.ValueInfoProto]) -> ir.Node:
        inputs = [self.values[name] if name else None for name in node.inputs]
        attributes = [self._attribute(name, attribute) for name, attribute in node.attributes.items()]
        outputs = [ir.Value(name=name) for name in node.outputs]
        for name, value in zip(node.outputs, outputs, strict=True):
            self.values[name] = _declare(value, declarations[name]) if name in declarations else value
        self.nodes[node] = ir.Node(
            node.domain,
            node.op_type,
            inputs,
            attributes,
            overload=node.overload,
            outputs=outputs,
            name=text(proto.name),
            doc_string=proto.doc_string,
            metadata_props=ir.serde.deserialize_metadata_props(proto.metadata_props),
        )
        return self.nodes[node]

    def _attribute(self, name: str, attribute: Attribute) -> ir.Attr:
        if isinstance(attribute.value, OnnxGraph):
            return ir.AttrGraph(name, self._graph(attribute.value, attribute.proto.g))
        if isinstance(attribute.value, Stored) and attribute.value.array is not None:
            return ir.AttrTensor(name.removeprefix("sparse_"), _tensor(attribute.value))
        return ir.serde.deserialize_attribute(attribute.proto)


def _declare(value: ir.Value, declared: onnx.ValueInfoProto) -> ir.Value:
    return ir.serde.deserialize_value_info_proto(declared, value)


def _tensor(stored: Stored) -> ir.TensorProtocol:
    dtype = ir.DataType(stored.code)
    if stored.array is None:  # QNN lacks its type, which matters only if something still reads it at the end.
        return ir.LazyTensor(lambda: element_type(stored.code), dtype, ir.Shape([]))  # type: ignore[arg-type, return-value]
    return ir.Tensor(stored.array, dtype)


def _names_in(graph: OnnxGraph) -> Iterator[str]:
    yield from (*graph.inputs, *graph.constants)
    for node in graph.nodes:
        yield from (node.name, *node.outputs)
        yield from (name for body in node.subgraphs for name in _names_in(body))
