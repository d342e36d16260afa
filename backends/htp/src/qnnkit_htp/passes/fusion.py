"""Rules that merge steps, so that intermediate tensors never reach memory. Each keeps every rounding."""

from typing import Any

from qnnkit import Builder, Pass, Pattern, Rule, Tensor, rule
from qnnkit_htp.ir.formulas import Formula
from qnnkit_htp.ir.primitives import Primitive, with_epilogue
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.ir.terms import Read, Term, load
from qnnkit_htp.passes.attention import Attention


@rule(Pass.GRAPH_CLEANUP)
class MapIntoEpilogue(Rule):
    """An elementwise step joins the step that computes one of its operands, if nothing else reads that."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op(Primitive, *inputs)

    def constraint(self, node: Primitive) -> bool:
        producers = (x.producer for x in node.operands if x.uses == 1) if node.kernel == "map" else ()
        joined = ((each, _joined(each, node)) for each in producers if isinstance(each, Primitive) and each.epilogue)
        self.found = next(((producer, term) for producer, term in joined if term), None)
        return self.found is not None

    def replace(self, g: Builder, node: Primitive) -> Tensor:
        assert self.found
        producer, term = self.found
        if producer.kernel != "map" or (node.epilogue and len(node.epilogue.instructions) == 1):
            g.source = producer.source  # A profile names the node that does the work.
        host = node if producer.kernel == "map" else producer
        assert host.epilogue
        return with_epilogue(g, host.params, host.inputs[: host.arity], term, host.epilogue.shape, node.out.type)


def _joined(producer: Primitive, reader: Primitive) -> Term | None:
    """The term for both steps at once, if one step can compute it."""
    assert producer.epilogue
    assert reader.epilogue
    reads = reader.reads
    links = [read.access for read in reads if read.source is producer.out]
    if len(links) != 1 or links[0].repeats or (producer.out.dtype.bits == 64 and producer.out.dtype.is_float):
        return None
    inner: list[Access | None]
    outer: list[Access | None]
    if producer.kernel == "map":  # It moves into the reader's loops.
        space = reader.epilogue.shape
        inner = [read.access.through(links[0]) for read in producer.reads]
        outer = [read.access for read in reads]
    elif links[0].is_dense and reader.out.size == producer.out.size:  # The reader moves into its loops.
        space = producer.epilogue.shape
        inner = [read.access for read in producer.reads]
        outer = [read.access.reshaped(space) for read in reads]
    else:
        return None
    if None in inner or None in outer:
        return None
    loads = [load(Read(read.source, access)) for read, access in zip(producer.reads, inner, strict=True) if access]
    link = producer.epilogue.term(loads).rounded(producer.out.dtype)
    pairs = zip(reads, outer, strict=True)
    term = reader.epilogue.term(
        [link if read.source is producer.out else load(Read(read.source, to)) for read, to in pairs if to]
    )
    return term if Formula.of(term, space)[0].fits else None


RULES: list[type[Rule]] = [MapIntoEpilogue, Attention]
