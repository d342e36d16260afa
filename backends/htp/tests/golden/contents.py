"""Which parts of the format a context binary uses. It is read as docs/file-format.md says, and not by the runtime."""

import itertools
import struct

from qnnkit_htp.native import lib

# Each primitive's words. A name in capitals is an enumeration, and any other that `_Words` lacks is a plain number.
WORDS = {
    "attention": "stage strides epilogue QK_NORM stage",
    "buffer": "axis size stride mode",
    "check_sparse": "most rest",
    "concat": "outer",
    "conv": "epilogue geometry groups",
    "gather": "axis",
    "gather_elements": "axis picks",
    "grouped_attention": "epilogue features groups keys length window" + " strides" * 6,
    "gru": "backwards linear_before_reset",
    "lookup": "",
    "lstm": "backwards norms",
    "map": "epilogue",
    "matmul": "stage strides",
    "nonzero": "",
    "normalize": "epilogue QK_NORM",
    "pack": "space depth_axes strides",
    "qadd": "space strides multiplier strides multiplier requantization",
    "qconv": "geometry groups outputs qgemm",
    "qmatmul": "space depth strides strides qgemm",
    "qmultiply": "space strides zero strides zero requantization",
    "qpack": "space strides",
    "qwindow": "geometry QK_WINDOW zero requantization",
    "random": "seed",
    "reduce": "axis QK_FOLD",
    "regions": "largest aligned samples_down samples_across most_samples",
    "scan": "axis exclusive reverse",
    "scatter": "axis QK_FOLD",
    "scatter_elements": "axis picks QK_FOLD",
    "suppress": "most",
    "top_k": "axis k largest",
    "wconv": "epilogue geometry groups blocks",
    "wgather": "depth columns blocks",
    "window": "epilogue geometry QK_WINDOW",
    "wmatmul": "stage strides blocks",
}
ENUMERATIONS = {
    name: getattr(lib, name)
    for name in dir(lib)
    if name.startswith(("QK_SIZE_", "QK_OP_", "QK_OPERAND_", "QK_FOLD_", "QK_NORM_", "QK_WINDOW_"))
    and name not in ("QK_SIZE_FUNCTIONS", "QK_OP_COUNT")
}
_NAMES = {("_".join(name.split("_")[:2]), number): name for name, number in ENUMERATIONS.items()}
_FIXED_POINT_FAMILIES = (3, 4)
_ENCODINGS_FOLLOW = 1 << 32


def version(file):
    """The version of the format that a file is stamped with."""
    return struct.unpack_from("<Q", file, 8)[0]


def features(file):
    """Tuples that name primitives, instructions, types and options, alone and in the pairs that kernels tell apart."""
    words = _Words(struct.unpack_from(f"<{struct.unpack_from('<Q', file, 32)[0]}q", file, 40))
    words.text()
    words.take(2 * words.one())
    found = {feature for _ in range(words.one()) for feature in _graph(words)}
    words.end()
    return found


def _graph(words):
    words.text()
    kernels = [(words.text(), words.text()) for _ in range(words.one())]
    words.take(words.one())
    plan = _Words(words.take(words.one()))
    inputs, outputs, _, _, size_count, guards, tensor_count, steps = plan.take(8)
    sizes = [plan.take(3) for _ in range(size_count)]
    yield from ((_NAMES["QK_SIZE", function],) for function, _, _ in sizes)
    constants = [a if function == lib.QK_SIZE_CONSTANT else None for function, a, _ in sizes]
    plan.take(guards)
    tensors = [(plan.take(2)[1], plan.take(plan.one())) for _ in range(tensor_count)]
    for _ in range(steps):
        yield from _step(plan, kernels, [dtype for dtype, _ in tensors], constants)
    plan.end()
    for _, shape in tensors[: inputs + outputs]:
        yield from _port(words, [constants[size] for size in shape])
    for _ in range(steps + guards):
        words.text()


def _port(words, shape):
    words.text()
    yield "port", (dtype := words.one())
    for _ in range(shape.count(None)):
        yield "port", "is bounded", words.one() >= 0
        words.text()
    if dtype >> 8 in _FIXED_POINT_FAMILIES:
        yield "port", "is encoded along an axis", words.one() >= 0
        words.take(2 * words.one())


def _step(plan, kernels, dtypes, constants):
    kernel, inputs, outputs, word_count, float_count, _ = plan.take(6)
    package, name = kernels[kernel]
    for role, count in [("input", inputs), ("output", outputs)]:
        for position, tensor in enumerate(plan.take(count)):
            yield name, role, 0 if name in ("map", "concat") else position, dtypes[tensor] if tensor >= 0 else None
    words = _Words(constants[size] for size in plan.take(word_count))
    floats = itertools.takewhile(lambda bits: bits != _ENCODINGS_FOLLOW, plan.take(float_count))
    for position, bits in enumerate(floats):
        yield name, "float", position, struct.unpack("<f", struct.pack("<I", bits))[0] in (0, 1, float("inf"))
    if not package:
        for position, part in enumerate(WORDS[name].split()):
            for feature in words.part(part):
                yield feature if feature[0].startswith("QK_OP_") else (name, position, *feature)
        words.end()


class _Words:
    """A cursor. The methods that are named for a part of a step's words yield that part's features."""

    def __init__(self, words):
        self._words = iter(words)
        self._rank = 0

    def one(self):
        return next(self._words)

    def take(self, count):
        return list(itertools.islice(self._words, count))

    def text(self):
        count = self.one()
        return struct.pack(f"<{count}q", *self.take(count)).partition(b"\0")[0].decode()

    def end(self):
        assert not list(self._words), "there are words that the format does not describe"

    def part(self, name):
        if name.isupper():
            return [(_NAMES[name, self.one()],)]
        return getattr(self, name)() if hasattr(self, name) else self.numbers(name)

    def numbers(self, *names):
        """Nothing, one and several are told apart, and so is a number that follows from the inputs' sizes."""
        return [(name, word and max(-1, min(word, 2))) for name, word in zip(names, self.take(len(names)), strict=True)]

    def rest(self):
        return [("rest", len(list(self._words)))]

    def axis(self):
        return self.numbers("outer", "length", "inner")

    def space(self):
        self._rank = self.one()
        self.take(self._rank)
        return [("has batches", self._rank > 2)]

    def strides(self):
        return self.numbers("offset", *["stride"] * self._rank)

    def geometry(self):
        fields = ["input", "output", "taps", "stride", "dilation", "before", "after"]
        return self.numbers("images", "channels", *(f"{axis} {field}" for axis in "zyx" for field in fields))

    def requantization(self):
        return self.numbers("shift", "fraction bits", "lowest", "highest")

    def blocks(self):
        return [("bits", self.one()), *self.numbers("block")]

    def qgemm(self):
        return [*self.numbers("zero"), *self.blocks(), *self.requantization()]

    def stage(self):
        return [*self.epilogue(), *self.numbers("depth"), *(("matrices", *each) for each in self.strides())]

    def epilogue(self):
        yield from self.space()
        for _ in range(self.one()):
            source = self.one()
            yield (_NAMES.get(("QK_OPERAND", source), "reads an input"),)
            yield from self.strides() if source != lib.QK_OPERAND_RESULT else ()
        for _ in range(self.one()):
            op, *_, immediate = self.take(5)
            takes_type = op in (lib.QK_OP_FROM_INT, lib.QK_OP_LESS_INTS) or op >= lib.QK_OP_INT_FROM_FLOAT
            yield _NAMES["QK_OP", op], immediate if takes_type else None
