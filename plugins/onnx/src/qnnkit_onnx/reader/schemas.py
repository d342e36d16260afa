"""What the onnx package knows about each op: its signature and, for some, a body in terms of other ops."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, helper
from onnx.defs import OpSchema

from qnnkit import Tensor
from qnnkit_onnx.base.errors import UnsupportedError, require
from qnnkit_onnx.base.limits import NEWEST_OPSET
from qnnkit_onnx.reader.structure import Attribute, OnnxNode
from qnnkit_onnx.reader.tensors import ONNX_TYPES


class Signature:
    """One version of an op."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._attributes = schema.attributes
        self._required = [name for name, each in self._attributes.items() if each.required]
        self._inputs = schema.inputs
        self.has_body: bool = schema.has_function or schema.has_context_dependent_function

    def check(self, node: OnnxNode, attributes: Mapping[str, Attribute]) -> None:
        """Refuse a node that ONNX itself does not allow."""
        schema = self._schema
        require(schema.since_version <= NEWEST_OPSET, f"its version is newer than opset {NEWEST_OPSET}.")
        require(schema.min_input <= len(node.inputs) <= schema.max_input, f"it cannot have {len(node.inputs)} inputs.")
        require(len(node.outputs) <= schema.max_output, f"it cannot have {len(node.outputs)} outputs.")
        for position, name in enumerate(node.inputs):
            if not name and (formal := self._inputs[min(position, len(self._inputs) - 1)]).is_homogeneous:
                optional = formal.option == OpSchema.FormalParameterOption.Optional
                require(optional, f"its input '{formal.name}' is missing.")
        for name in self._required:
            require(name in attributes, f"its attribute '{name}' is missing.")
        for name, attribute in attributes.items():
            require(name in self._attributes, f"ONNX gives it no attribute '{name}' in this opset.")
            kind = self._attributes[name].type
            require(attribute.message.type == int(kind), f"its attribute '{name}' must be of type {kind.name}.")

    @property
    def defaults(self) -> list[AttributeProto]:
        """The attributes that have a default."""
        return [each.default_value for each in self._attributes.values() if each.default_value.name]

    def body(
        self, node: OnnxNode, attributes: Mapping[str, Attribute], inputs: Sequence[Any], opset: int
    ) -> FunctionProto:
        """ONNX's definition of the op for these attributes and inputs."""
        schema = self._schema
        versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
        version = max((each for each in versions if each <= opset), default=min(versions))
        if version in schema.function_opset_versions:
            return _parsed(schema.get_function_with_opset_version(version))
        call = helper.make_node(node.op_type, node.inputs, node.outputs, domain=node.domain)
        for name, attribute in attributes.items():
            call.attribute.append(attribute.proto)
            call.attribute[-1].name = name
        types = [_type_proto(each).SerializeToString() for each in inputs]
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
        return _parsed(body)


@cache
def signature(domain: str, op_type: str, opset: int) -> Signature | None:
    """An op as one opset has it; `None` if ONNX has never had it."""
    if not onnx.defs.has(op_type, domain):
        return None
    if op_type == "LayerNormalization":  # ONNX Runtime's optimiser writes it into models of any opset.
        opset = max(opset, 17)
    try:
        return Signature(onnx.defs.get_schema(op_type, min(max(opset, 0), 1 << 30), domain))
    except onnx.defs.SchemaError:
        raise UnsupportedError(f"ONNX has no such op in opset {opset}.") from None


def _parsed(body: bytes) -> FunctionProto:
    require(body, "ONNX does not define it for these inputs and attributes.")
    function = FunctionProto()
    function.ParseFromString(body)
    return function


def _type_proto(value: object) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_type_proto(ONNX_TYPES[value.dtype], shape)
