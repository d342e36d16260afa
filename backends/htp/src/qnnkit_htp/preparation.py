"""The stages that turn a QNN program into a plan."""

from qnnkit import Builder, Description, DType, Flag, NodeInfo, ops
from qnnkit.extend import FLOAT16_MAX, Catalog, GraphOptions, Program
from qnnkit.passes import (
    Evaluate,
    Recorder,
    clean_up,
    fit_constants_to_float16,
    mark_quantized_regions,
    may_stay_quantized,
    move_constant_before_dequantize,
    qdq_fusions,
    replace_node,
    rewrite,
)
from qnnkit_htp.execution.machine import Machine
from qnnkit_htp.ir.primitives import Primitive, with_epilogue
from qnnkit_htp.ir.terms import clamp
from qnnkit_htp.passes import fusion, precision, sparsity
from qnnkit_htp.passes.constants import ConstantFolder
from qnnkit_htp.passes.selection import KernelChooser
from qnnkit_htp.passes.tables import tabulate
from qnnkit_htp.plan.plan import Plan
from qnnkit_htp.plan.planner import is_alias, kernel_name, plan_program


def prepare(program: Program, options: GraphOptions, catalog: Catalog, machine: Machine) -> tuple[Plan, Description]:
    """Rewrite a program in place, and plan it."""
    chooser = KernelChooser(catalog, vector=machine.has_vectors)
    folder = ConstantFolder(chooser, machine)
    recorder = Recorder.start(program, catalog)

    def simplify(program: Program, evaluate: Evaluate = folder.among_rules) -> None:
        folder.fold_constant_kernels(program)
        clean_up(program, evaluate)

    def simplify_around_weights(program: Program, evaluate: Evaluate = folder.among_rules) -> None:
        simplify(program, lambda node: None if may_stay_quantized(node) else evaluate(node))

    # Rules see a quantized op as Dequantize, a float op and Quantize.
    firings = rewrite(program, [chooser.dequantizing_rule(spares_built_in=False)], catalog, observer=recorder)
    rewrite(program, [move_constant_before_dequantize], catalog)
    sparsity.take_apart(program, catalog)
    mark_quantized_regions(program)
    simplify_around_weights(program, catalog.evaluate)  # In the declared precision, before any rule narrows a constant.
    if options.relaxed_precision:
        fit_constants_to_float16(program, catalog)

    rules = [rule for package in catalog.packages for rule in package.rules]
    flags = [Flag.RELAXED_PRECISION] if options.relaxed_precision else []
    firings += rewrite(program, [*rules, *precision.rules(rules)], catalog, flags, simplify_around_weights, recorder)
    if any(isinstance(node, ops.Dequantize) for node in program):
        rewrite(program, qdq_fusions(chooser.prefers, weights=True), catalog, after_pass=simplify_around_weights)
        rewrite(program, [chooser.dequantizing_rule(spares_built_in=True)], catalog)
        simplify(program)
    nodes = tuple(NodeInfo.of(node, chooser.choose(node).name) for node in program)
    if recorder:
        recorder.finish(program, [chooser.explain(node) for node in program])

    chooser.lower(program)
    if options.saturate:
        _saturate(program, catalog)
    clean_up(program)
    rewrite(program, [*fusion.RULES, tabulate], catalog)
    clean_up(program, folder.among_steps)

    steps = [step for step in program if isinstance(step, Primitive) and not is_alias(step)]
    return plan_program(program), Description(nodes, tuple(map(_describe_step, steps)), tuple(firings))


def _saturate(program: Program, catalog: Catalog) -> None:
    """Clamp before every rounding to float16. Before fusion, each is the store at the end of an epilogue."""
    for step in list(program):
        if isinstance(step, Primitive) and step.epilogue and step.out.dtype is DType.FLOAT16 and not step.view:

            def clamped(g: Builder, step: Primitive = step) -> object:
                assert step.epilogue
                term = clamp(step.term, -FLOAT16_MAX, FLOAT16_MAX)
                return with_epilogue(
                    g, step.params, step.inputs[: step.arity], term, step.epilogue.shape, step.out.type
                )

            replace_node(program, catalog, step, clamped, "saturation")


def _describe_step(step: Primitive) -> NodeInfo:
    kernel = kernel_name(step.kernel)
    info = NodeInfo.of(step, kernel)
    epilogue = {"epilogue": tuple(each.op for each in step.epilogue.instructions)} if step.epilogue else {}
    return NodeInfo(info.name, kernel, kernel, info.source, info.inputs, info.outputs, epilogue)
