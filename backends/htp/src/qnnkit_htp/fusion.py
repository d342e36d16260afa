"""Rules that merge steps, so that intermediate tensors never reach memory. Each keeps every rounding."""

from typing import Any

from qnnkit import Builder, Pass, Pattern, Rule, Tensor, rule
from qnnkit_htp.attention import Attention
from qnnkit_htp.formulas import Formula
from qnnkit_htp.primitives import Primitive, with_tail
from qnnkit_htp.strides import Access
from qnnkit_htp.terms import Read, Term, load


@rule(Pass.GRAPH_CLEANUP)
class MapIntoTail(Rule):
    """An elementwise step joins the step that computes one of its operands, if nothing else reads that."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op(Primitive, *inputs)

    def constraint(self, node: Primitive) -> bool:
        producers = (x.producer for x in node.operands if x.uses == 1) if node.kernel == "map" else ()
        joined = ((each, _joined(each, node)) for each in producers if isinstance(each, Primitive) and each.tail)
        self.found = next(((producer, term) for producer, term in joined if term), None)
        return self.found is not None

    def replace(self, g: Builder, node: Primitive) -> Tensor:
        assert self.found
        producer, term = self.found
        if producer.kernel != "map" or (node.tail and len(node.tail.instructions) == 1):
            g.source = producer.source  # A profile names the node that does the work.
        host = node if producer.kernel == "map" else producer
        assert host.tail
        return with_tail(g, host.params, host.inputs[: host.arity], term, host.tail.shape, node.out.type)


def _joined(producer: Primitive, reader: Primitive) -> Term | None:
    """The term for both steps at once, if one step can compute it."""
    assert producer.tail
    assert reader.tail
    reads = reader.reads
    links = [read.access for read in reads if read.source is producer.out]
    if len(links) != 1 or links[0].repeats or (producer.out.dtype.bits == 64 and producer.out.dtype.is_float):
        return None
    inner: list[Access | None]
    outer: list[Access | None]
    if producer.kernel == "map":  # It moves into the reader's loops.
        space = reader.tail.shape
        inner = [read.access.through(links[0]) for read in producer.reads]
        outer = [read.access for read in reads]
    elif links[0].is_dense and reader.out.size == producer.out.size:  # The reader moves into its loops.
        space = producer.tail.shape
        inner = [read.access for read in producer.reads]
        outer = [read.access.reshaped(space) for read in reads]
    else:
        return None
    if None in inner or None in outer:
        return None
    loads = [load(Read(read.source, access)) for read, access in zip(producer.reads, inner, strict=True) if access]
    link = producer.tail.term(loads).rounded(producer.out.dtype)
    pairs = zip(reads, outer, strict=True)
    term = reader.tail.term(
        [link if read.source is producer.out else load(Read(read.source, to)) for read, to in pairs if to]
    )
    return term if Formula.of(term, space)[0].fits else None


RULES: list[type[Rule]] = [MapIntoTail, Attention]
