"""Rules that merge steps, so that intermediate tensors never reach memory. Each keeps every rounding."""

from collections.abc import Callable
from typing import Any, NamedTuple

from qnnkit import Builder, DType, Pass, Pattern, Rule, Tensor, rule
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
        self._fusion = _fusion_into(node)
        return self._fusion is not None

    def replace(self, g: Builder, node: Primitive) -> Tensor:
        fusion = self._fusion
        assert fusion and fusion.host.epilogue and node.epilogue
        producer, host, term = fusion
        if host is producer or len(node.epilogue.instructions) == 1:
            g.source = producer.source  # A profile names the node that does the work.
        return with_epilogue(g, host.params, host.inputs[: host.arity], term, fusion.host.epilogue.shape, node.out.type)


class _Fusion(NamedTuple):
    """Two steps as one: `host`, whose loops stay, with `term` as its epilogue."""

    producer: Primitive
    host: Primitive
    term: Term


def _fusion_into(reader: Primitive) -> _Fusion | None:
    for operand in reader.operands if reader.kernel == "map" else ():
        producer = operand.producer
        if operand.uses == 1 and isinstance(producer, Primitive) and (fusion := _fused(producer, reader)):
            return fusion
    return None


def _fused(producer: Primitive, reader: Primitive) -> _Fusion | None:
    assert reader.epilogue
    producer_reads, reader_reads = producer.reads, reader.reads
    links = [read.access for read in reader_reads if read.source is producer.out]
    if not producer.epilogue or len(links) != 1 or links[0].repeats or producer.out.dtype is DType.FLOAT64:
        return None
    (link,) = links
    if producer.kernel == "map":  # It moves into the reader's loops.
        host, space = reader, reader.epilogue.shape
        producer_loads = _loads(producer_reads, lambda access: access.through(link))
        reader_loads = _loads(reader_reads, lambda access: access)
    elif link.is_dense and reader.out.size == producer.out.size:  # The reader moves into its loops.
        host, space = producer, producer.epilogue.shape
        producer_loads = _loads(producer_reads, lambda access: access)
        reader_loads = _loads(reader_reads, lambda access: access.reshaped(space))
    else:
        return None
    if producer_loads is None or reader_loads is None:
        return None
    produced = producer.epilogue.term(producer_loads).rounded(producer.out.dtype)
    pairs = zip(reader_reads, reader_loads, strict=True)
    term = reader.epilogue.term([produced if read.source is producer.out else loaded for read, loaded in pairs])
    return _Fusion(producer, host, term) if Formula.of(term, space)[0].fits else None


def _loads(reads: list[Read], in_host: Callable[[Access], Access | None]) -> list[Term] | None:
    """Loads of these reads within the host's loops, if strides can express them all."""
    loads = [load(Read(read.source, access)) for read in reads if (access := in_host(read.access))]
    return loads if len(loads) == len(reads) else None


RULES: list[type[Rule]] = [MapIntoEpilogue, Attention]
