"""Walks a model's nodes, into subgraphs and functions, and gathers every diagnostic on the way."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from qnnkit import QnnError, Tensor, TensorType
from qnnkit.sizes import UnknownSizeError
from qnnkit_onnx.base.errors import (
    BlockedError,
    Diagnostic,
    InvalidModelError,
    UnsupportedError,
    ValueNeededError,
    require,
)
from qnnkit_onnx.base.limits import MAX_NODES
from qnnkit_onnx.importer import converters  # noqa: F401 - importing the converters registers them.
from qnnkit_onnx.importer.emitter import Emitter
from qnnkit_onnx.importer.folding import Poison
from qnnkit_onnx.importer.registry import CONVERTERS
from qnnkit_onnx.reader.common_ops import has_usual_form
from qnnkit_onnx.reader.structure import Attribute, Function, Functions, OnnxGraph, OnnxNode, Parser
from qnnkit_onnx.reader.tensors import Stored, element_type

if TYPE_CHECKING:
    from qnnkit_onnx.reader.schemas import Signature

Value: TypeAlias = Tensor | list[Tensor] | UnsupportedError | None
"""A tensor, a sequence, why there is neither, or `None` behind a diagnostic that is already on the list."""
Recipe: TypeAlias = Callable[..., Any]
"""Builds a node's results from its inputs."""
Declared: TypeAlias = Callable[[str], TensorType | None]
"""Looks up the type that the file declares for a tensor."""

_LEFT_OUT: Any = object()
"""An optional input that a function's caller did not give."""


class _TooLargeError(Exception):
    """Ends the whole walk."""


@dataclass(frozen=True)
class _Frame:
    """What the nodes of one graph or function call share."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Value]
    arguments: Mapping[str, Attribute] = field(default_factory=dict)
    declared: Declared | None = None
    prefix: str = ""
    owner: tuple[str, str] | None = None
    """The name and op of the user's node, inside the body by which ONNX defines that op."""


class Translator:
    """One translation."""

    def __init__(self, g: Emitter, parser: Parser, functions: Functions) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.unknown_size: UnknownSizeError | None = None
        """The first reason why the model needs fixed input sizes."""
        self.needs: list[tuple[Diagnostic, Sequence[str]]] = []
        """The nodes that need the values of settings, and the names of those inputs."""
        self.possible_diagnostics: list[Diagnostic] = []
        """Those in bodies that may or may not be entered."""
        self._g = g
        self._parser = parser
        self._functions = functions

    def main(self, graph: OnnxGraph, opsets: Mapping[str, int], declared: Declared) -> dict[str, Value]:
        """Translate the model's graph, and return its tensors by name."""
        values: dict[str, Value] = dict.fromkeys(graph.needed) | self._g.program.inputs
        try:
            self._walk(graph, _Frame(opsets, ChainMap(values), declared=declared))
        except _TooLargeError as reason:
            self.diagnostics.append(Diagnostic(self._g.source or "", "node", str(reason)))
        return {name: values.get(name) for name in [*graph.outputs, *(o for n in graph.nodes for o in n.outputs if o)]}

    def _walk(self, graph: OnnxGraph, frame: _Frame) -> None:
        self._g.nodes_visited += len(graph.nodes) + 1
        if self._g.nodes_visited > MAX_NODES:
            raise _TooLargeError(f"unrolling its loops goes past the limit of {MAX_NODES:,} nodes.")
        for name, stored in graph.constants.items():
            try:
                frame.values[name] = self._constant(stored, name)
            except UnsupportedError as reason:
                frame.values[name] = reason
        for node in graph.nodes:
            wanted = [number for number, name in enumerate(node.outputs, 1) if name in graph.needed]
            results = self._attempt(node, wanted, frame)
            for name, result in zip(node.outputs, results, strict=True):
                if name:
                    frame.values[name] = result

    def _attempt(self, node: OnnxNode, wanted: list[int], frame: _Frame) -> list[Value]:
        owner = frame.owner or (frame.prefix + node.name, node.qualified_op)
        self._g.source = owner[0]
        try:
            return self._convert(node, wanted, frame, owner)
        except BlockedError:
            reason = None
        except ValueNeededError as error:
            reason = None
            self.needs.append((Diagnostic(*owner, str(error)), error.inputs))
        except UnknownSizeError as error:
            could_be_known = self._g.has_dynamic_inputs or self.diagnostics or self.needs
            reason = None if could_be_known else "it needs a size that depends on the data."
            self.unknown_size = self.unknown_size or UnknownSizeError(
                error.code, f"node '{owner[0]}' ({owner[1]}): {error.summary}", error.cause, error.remedy
            )
        except (UnsupportedError, InvalidModelError) as error:
            reason = str(error)
        except QnnError as error:
            reason = _reason(error)
        except (ArithmeticError, LookupError, RecursionError, ValueError) as error:
            reason = f"its inputs and attributes do not fit together ({error!r})."
        except (AttributeError, TypeError) as error:
            reason = f"qnnkit failed on it ({error!r}). If ONNX's checker passes the model, that is a bug in qnnkit."
        if reason:
            self.diagnostics.append(Diagnostic(*owner, f"in its {node.op_type}, {reason}" if frame.owner else reason))
        self._survey_bodies(node, replace(frame, prefix=f"{owner[0]}/"))
        return [self._stand_in(name, frame) for name in node.outputs]

    def _survey_bodies(self, node: OnnxNode, frame: _Frame) -> None:
        """Look for unsupported ops and attributes in the bodies of a node that could not be built."""
        bodies = [(body, frame) for body in node.subgraphs]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            arguments = {**function.defaults, **_resolved(node.attributes, frame.arguments)}
            bodies = [(function.body, replace(frame, opsets={**frame.opsets, **function.opsets}, arguments=arguments))]
        for body, inside in bodies:
            for inner in body.nodes:
                owner = (frame.prefix + inner.name, inner.qualified_op)
                try:
                    self._recipe(inner, len(inner.outputs), inside, owner)
                except UnsupportedError as reason:
                    self.possible_diagnostics.append(Diagnostic(*owner, str(reason)))
                except QnnError as error:
                    self.possible_diagnostics.append(Diagnostic(*owner, _reason(error)))
                self._survey_bodies(inner, replace(inside, prefix=f"{owner[0]}/"))

    def _stand_in(self, name: str, frame: _Frame) -> Value:
        """A tensor of the type that the file declares lets the walk go on, and find the diagnostics behind this one."""
        declared = frame.declared(name) if frame.declared and (self.diagnostics or self.needs) else None
        return Poison(self._g.program, "", declared) if declared else None

    def _convert(self, node: OnnxNode, wanted: list[int], frame: _Frame, owner: tuple[str, str]) -> list[Value]:
        recipe = self._recipe(node, max(wanted), frame, owner)
        built = recipe(*(self._read(frame.values[name]) if name else None for name in node.inputs))
        results = [*(built if isinstance(built, tuple) else [built]), *[None] * len(node.outputs)][: len(node.outputs)]
        for number, result in enumerate(results, 1):
            if result is None and number in wanted:
                raise UnsupportedError(f"its output number {number} is not supported.")
        return results

    def _recipe(self, node: OnnxNode, wanted: int, frame: _Frame, owner: tuple[str, str]) -> Recipe:
        """Choose how to build a node, checking all that can be checked without its inputs."""
        attributes = node.attributes and _resolved(node.attributes, frame.arguments)
        if self._g.catalog.has_package(node.domain):
            params = {name: _parameter(each.value) for name, each in attributes.items()}
            return partial(self._g.op, self._g.catalog.op(node.qualified_op), **params)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return partial(self._call, function, attributes, replace(frame, prefix=f"{owner[0]}/"))
        opset = frame.opsets.get(node.domain, 0)
        signature = None if has_usual_form(node, attributes, opset) else _checked_signature(node, attributes, opset)
        if converter := CONVERTERS.get(node.qualified_op):
            keywords = {name: self._argument(each.value, frame, owner) for name, each in attributes.items()}
            converter.check(keywords)
            context = converter.context(opset=opset, outputs=len(node.outputs), wanted=wanted)
            return partial(converter.function, self._g, **keywords, **context)
        if signature and signature.has_body:
            return partial(self._expand, signature, node, attributes, replace(frame, owner=owner))
        if signature:
            raise UnsupportedError("this op has no counterpart in QNN.")
        require(node.domain, "ONNX has no such op.")
        own = node.domain.startswith(("com.microsoft", "ai.onnx"))
        require(not own, "this op is not supported: use the model from before ONNX Runtime or a converter changed it.")
        raise UnsupportedError(f'no op package of this name is loaded: pass `op_packages=["{node.domain}"]`.')

    def _expand(
        self,
        signature: "Signature",
        node: OnnxNode,
        attributes: Mapping[str, Attribute],
        frame: _Frame,
        *inputs: Value,
    ) -> tuple[Value, ...]:
        function = self._parser.function(signature.body(node, attributes, inputs, frame.opsets[node.domain]))
        defaults = self._parser.attributes(signature.defaults, depth=1)
        return self._call(function, {**defaults, **attributes}, frame, *inputs)

    def _call(
        self, function: Function, attributes: Mapping[str, Attribute], frame: _Frame, *inputs: Value
    ) -> tuple[Value, ...]:
        opsets, arguments = {**frame.opsets, **function.opsets}, {**function.defaults, **attributes}
        given = [*inputs, *[None] * (len(function.body.inputs) - len(inputs))]
        inner = replace(frame, opsets=opsets, values=ChainMap(), arguments=arguments)
        return tuple(self._enter(function.body, inner, *given))

    def _enter(self, graph: OnnxGraph, frame: _Frame, *inputs: Value) -> list[Value]:
        require(len(inputs) == len(graph.inputs), f"its body takes {len(graph.inputs)} inputs, not {len(inputs)}.")
        given = {name: _LEFT_OUT if each is None else each for name, each in zip(graph.inputs, inputs, strict=True)}
        inner = replace(frame, values=frame.values.new_child(given), declared=None)
        source = self._g.source
        self._walk(graph, inner)
        self._g.source = source
        return [self._read(inner.values[name]) if name else None for name in graph.outputs]

    def _argument(self, value: Any, frame: _Frame, owner: tuple[str, str]) -> Any:
        """An attribute as a converter sees it: a tensor as a constant, and a subgraph as a function."""
        if isinstance(value, OnnxGraph):
            return partial(self._enter, value, replace(frame, prefix=f"{owner[0]}/"))
        return self._constant(value, owner[0]) if isinstance(value, Stored) else value

    def _constant(self, stored: Stored, name: str) -> Tensor:
        dtype = element_type(stored.code)
        assert stored.array is not None
        return self._g.stored_constant(stored.array, dtype, name)

    @staticmethod
    def _read(value: Value) -> Value:
        if value is None:
            raise BlockedError
        if isinstance(value, UnsupportedError):
            raise value
        return None if value is _LEFT_OUT else value


def _checked_signature(node: OnnxNode, attributes: Mapping[str, Attribute], opset: int) -> "Signature | None":
    """ONNX's signature for a node's op, if it has one. A node that does not fit it is refused."""
    if node.domain == "com.microsoft":  # It has none, so onnx need not be imported.
        return None
    from qnnkit_onnx.reader import schemas

    if signature := schemas.signature(node.domain, node.op_type, opset):
        signature.check(node, attributes)
    return signature


def _resolved(attributes: Mapping[str, Attribute], arguments: Mapping[str, Attribute]) -> dict[str, Attribute]:
    """Attributes, with the caller's in place of references. One that the caller left out is absent."""
    found = {
        name: arguments.get(reference) if (reference := given.message.ref_attr_name) else given
        for name, given in attributes.items()
    }
    return {name: each for name, each in found.items() if each}


def _parameter(value: Any) -> Any:
    return value.array if isinstance(value, Stored) else value


def _reason(error: QnnError) -> str:
    return error.cause or f"{error.summary} {error.remedy}".strip()
