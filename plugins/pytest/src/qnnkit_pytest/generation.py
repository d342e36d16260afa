"""Examples made from declarations: an op's inputs and parameters, or a rule's patterns.

Inference knows more than a declaration says, so candidates are tried on the cpu backend, and those that fit are kept.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from qnnkit import Backend, DType, ErrorCode, Inputs, OpDef, OptionalInput, QnnError, sizes
from qnnkit.extend import REQUIRED, Catalog, Param, Slot
from qnnkit.passes import Capture, OpPattern, Rest
from qnnkit_pytest.examples import Data, Example, Fixed, exactly, flags, real, whole

# Odd lengths leave a tail after any vector width. The long one is split among threads.
AWKWARD_SHAPES = [(3, 37), (2, 3, 5, 17), (), (1,), (0, 3), (131,), (1, 1, 1), (5, 1, 9), (1, 2, 1, 3, 4), (2, 35001)]
EDGE_VALUES = [0, -0.0, 1, -1, 2.0**-24, -(2.0**-24), 2.0**-14, 65504, -65504, np.inf, -np.inf, np.nan, 20, -20, 0.5]

_MOST_COMBINATIONS = 32
_NAMED_SIZE = 6
_MOST_ELEMENTS = 1 << 18  # In any one tensor of a generated case.


def is_valid(example: Example, backend: Backend, **options: Any) -> bool:
    """Whether its ops accept an example's inputs and parameters. The options are those of `Example.build`."""
    with backend.create_context() as context:
        try:
            example.build(context.create_graph("example"), **options)
        except QnnError as error:
            if error.code == ErrorCode.COMMON_ERROR_GENERAL:  # Its `infer` crashed, which is not to refuse.
                raise QnnError(error.code, f"{example}: {error.summary}", error.cause, error.remedy) from error
            return False
    return True


def can_run(example: Example, cpu: Backend) -> bool:
    """Whether a generated example is valid and small, and finds its random indices in range."""
    if any(data and math.prod(data.shape) > _MOST_ELEMENTS for data in example.leaves()):
        return False
    if not is_valid(example, cpu) or _largest_output(example, cpu) > _MOST_ELEMENTS:
        return False
    try:
        if any(data and not data.is_real for data in example.leaves()):
            example.run(cpu)
    except QnnError as error:
        return error.code != ErrorCode.GRAPH_ERROR_INVALID_TENSOR
    return True


def _largest_output(example: Example, cpu: Backend) -> float:
    with cpu.create_context() as context:
        example.build(graph := context.create_graph("example"))
        return max(sizes.bounds(output.size)[1] for output in graph.outputs.values())


def declared_examples(op: type[OpDef], cpu: Backend, dtype: DType | None = None) -> Iterator[Example]:
    """An op with and without its optional inputs and with several values of each parameter, then on awkward shapes."""
    most = None
    for shape in AWKWARD_SHAPES:
        settings = itertools.islice(_settings(op, {}, len(shape)), _MOST_COMBINATIONS)
        combinations = itertools.product(settings, _input_lists(op, shape, dtype))
        candidates = (Example(op, *inputs, **params) for params, inputs in combinations)
        for example in itertools.islice((each for each in candidates if can_run(each, cpu)), most):
            most = 2  # The first shape that fits has covered the settings.
            yield example


def with_edge_values(example: Example) -> Example:
    """An example whose float inputs hold zeros, subnormals, extremes, infinities and NaN, each at its own pace."""
    paces = itertools.count()

    def edged(data: Data) -> Data:
        if not data.is_real or data.constant or data.values is not None:
            return data
        return replace(data, values=np.resize(EDGE_VALUES + [3] * next(paces), data.shape))

    return example.with_data(edged)


def pattern_examples(pattern: OpPattern, cpu: Backend) -> Iterator[Example]:
    """Graphs of a pattern's form, in which each capture is an input or a constant of one of several shapes."""
    names = list(dict.fromkeys(_captures(pattern)))
    for shape in [(5, 5), (1, 3, 3, 3)]:  # Equal sizes fit most ops: a product's, a transpose's.
        kinds = [[real(*shape, name=name), *_constants(name, shape)] for name in names]
        for chosen in itertools.islice(itertools.product(*kinds), _MOST_COMBINATIONS * 2):
            if not all(data.constant for data in chosen):
                examples = _instances(pattern, dict(zip(names, chosen, strict=True)), shape, cpu.catalog)
                yield from (each for each in itertools.islice(examples, 8) if can_run(each, cpu))


def _constants(name: str, shape: tuple[int, ...]) -> list[Data]:
    scalars = [Data((), values=value, constant=True, name=name) for value in (0.5, 3, -1.5)]
    return [*scalars, *(Data(each, constant=True, name=name) for each in (shape[-1:], shape))]


def _captures(pattern: OpPattern) -> Iterator[str]:
    for operand in pattern.operands:
        if isinstance(operand, OpPattern):
            yield from _captures(operand)
        elif isinstance(operand, Capture | Rest):
            yield operand.name


def _instances(
    pattern: OpPattern, captured: Mapping[str, Data], shape: tuple[int, ...], catalog: Catalog
) -> Iterator[Example]:
    choices: list[Sequence[Data | Example | None]] = []
    for operand in pattern.operands:
        if isinstance(operand, OpPattern):
            choices.append(list(itertools.islice(_instances(operand, captured, shape, catalog), 2)))
        elif isinstance(operand, Capture | Rest):
            choices.append([captured[operand.name]])
        else:
            choices.append([None if operand is None else exactly(operand, constant=True)])
    for op in (each for each in catalog.ops.values() if issubclass(each, pattern.ops)):
        if pattern.params.keys() <= op.declared_params.keys():
            for params in itertools.islice(_settings(op, pattern.params, len(shape)), 4):
                yield from (Example(op, *inputs, **params) for inputs in itertools.product(*choices))


def _input_lists(op: type[OpDef], shape: tuple[int, ...], dtype: DType | None) -> Iterator[list[Data | None]]:
    """Later inputs have the first one's shape, or only its last axis, as a bias has."""
    other_size = shape[-1] if shape and shape[-1] ** 3 <= _MOST_ELEMENTS else _NAMED_SIZE
    named = dict(zip(op.slots[0].shape or (), shape, strict=False)) if op.slots else {}
    lists: dict[tuple[Data | None, ...], None] = {}
    for others, optional in itertools.product([shape, shape[-1:]], [True, False]):
        inputs: list[Data | None] = []
        for position, slot in enumerate(op.slots):
            declared = slot.shape and [
                named.get(each, other_size) if isinstance(each, str) else Fixed(each) for each in slot.shape
            ]
            data = _data(slot, tuple(declared or (others if position else shape)) if slot.shape != () else (), dtype)
            absent = isinstance(slot, OptionalInput) and not optional
            inputs += [None if absent else data] * (2 + optional if isinstance(slot, Inputs) else 1)
        lists[tuple(inputs)] = None
    return map(list, lists)


def _data(slot: Slot, shape: tuple[int, ...], wanted: DType | None) -> Data:
    allowed = [each for each in DType if not slot.dtypes or each in slot.dtypes]
    integer = wanted if wanted in allowed and wanted and wanted.is_integer else None
    if not integer and any(each.is_float or each.is_quantized for each in allowed):
        half_only = DType.FLOAT16 in allowed and DType.FLOAT32 not in allowed
        return Data(shape, np.float16 if half_only else np.float32, low=-8, high=8)
    if wanted is DType.BOOL or allowed == [DType.BOOL]:
        return flags(*shape)
    if integer:
        return whole(*shape, low=max(integer.limits[0], -9), dtype=integer.numpy)
    return whole(*shape, low=0, high=1, dtype=np.int32 if DType.INT32 in allowed else allowed[0].numpy)  # As indices.


def _settings(op: type[OpDef], given: Mapping[str, Any], rank: int) -> Iterator[dict[str, Any]]:
    """The defaults, then each parameter moved off its default, then combinations of those that have none."""
    free = [param for param in op.declared_params.values() if param.name not in given]
    required = {param.name: _values(param, rank) for param in free if param.default is REQUIRED}
    combinations = (dict(zip(required, each, strict=True)) for each in itertools.product(*required.values()))
    ranked = sorted(itertools.islice(combinations, 999), key=lambda each: len(set(map(str, each.values()))) < len(each))
    for first in ranked[:1]:
        yield {**given, **first}
        varied = [
            [{param.name: value} for value in _values(param, rank)] for param in free if param.name not in required
        ]
        for change in itertools.chain(*itertools.zip_longest(*varied)):
            if change:
                yield {**given, **first, **change}
    yield from ({**given, **each} for each in ranked[1:])


def _values(param: Param, rank: int) -> list[Any]:
    kind = param.element_type
    if param.from_output:
        return []
    if isinstance(kind, type) and issubclass(kind, Enum):
        values: list[Any] = [member.name for member in kind]
    else:
        values = [True, False] if kind is bool else [0.75, 6.0, 0.0, -1.5] if param.is_real else [1, 2, 0, -1]
    for _ in range(param.rank):
        values = [(value,) * length for value in values for length in dict.fromkeys([2, rank, 1])]
    return [value for value in values if _fits(param, value, rank) and value != param.default]


def _fits(param: Param, value: object, rank: int) -> bool:
    try:
        param.convert(value, rank)
    except ValueError:
        return False
    return True
