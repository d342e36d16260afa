"""The steps that turn a graph into one that the library computes rightly, and the account of what they did."""

from collections.abc import Callable, Sequence

from qnnkit import Description, Node, QnnError, Rule, ops
from qnnkit.abi.client import lower
from qnnkit.extend import Catalog, Program
from qnnkit.passes import MOVEMENT_RULES, fit_constants_to_float16, qdq_fusions, rewrite
from qnnkit_qualcomm import packed_weights
from qnnkit_qualcomm.edges import fit_edges
from qnnkit_qualcomm.integer_checks import refuse_wide_arithmetic
from qnnkit_qualcomm.known_bugs import sums_bytes
from qnnkit_qualcomm.workarounds import WORKAROUNDS, Stage, rules_at
from qnnkit_qualcomm.workarounds.integers import without_needless_casts


def legalize(
    program: Program, catalog: Catalog, refusal: Callable[[Node], QnnError | None], kernel_rules: Sequence[type[Rule]]
) -> Description:
    """Rewrite a program in place. The description has everything but its nodes."""
    refuse_wide_arithmetic(program)
    firings = rewrite(program, rules_at(Stage.SOURCE), catalog)
    for error in filter(None, map(refusal, filter(sums_bytes, program))):  # Later rules would hide what they are.
        raise error
    fit_constants_to_float16(program, catalog)
    firings += rewrite(
        program,
        [*qdq_fusions(packed_weights.worth_fusing, weights=True), packed_weights.as_packed_convolution],
        catalog,
    )
    fit_edges(program, catalog)
    firings += lower(
        program, catalog, [*kernel_rules, *rules_at(Stage.LOWERING), without_needless_casts, *MOVEMENT_RULES], refusal
    )
    used: dict[str, dict[str, None]] = {}
    for firing in firings:
        if firing.rule in WORKAROUNDS:
            used.setdefault(firing.rule, {})[firing.node] = None
    workarounds = {name: tuple(nodes) for name, nodes in used.items()}
    return Description((), firings=tuple(firings), workarounds=workarounds, float_fallbacks=_float_fallbacks(program))


def _float_fallbacks(program: Program) -> tuple[str, ...]:
    """The user's nodes that compute in floats on the way from a Dequantize to a Quantize."""
    nodes = list(program)
    dequantized: set[Node | None] = set()
    for node in nodes:
        if isinstance(node, ops.Dequantize) or any(
            x.dtype.is_float and x.producer in dequantized for x in node.operands
        ):
            dequantized.add(node)
    quantized: set[Node] = set()
    for node in reversed(nodes):
        if isinstance(node, ops.Quantize) or (node.out.dtype.is_float and not quantized.isdisjoint(node.out.consumers)):
            quantized.add(node)
    between = (node for node in nodes if node in dequantized and node in quantized and not node.moves_data)
    computing = (node for node in between if not isinstance(node, ops.Quantize | ops.Dequantize))
    return tuple(dict.fromkeys(node.source for node in computing))
