"""The stages that turn a QNN program into a plan."""

from qnnkit import Builder, DType, Flag
from qnnkit.catalog import Catalog
from qnnkit.cleanup import Evaluate, clean_up
from qnnkit.description import Description, NodeInfo
from qnnkit.driver import GraphOptions
from qnnkit.dtypes import FLOAT16_MAX
from qnnkit.float16_constants import fit_constants_to_float16
from qnnkit.ir import Program
from qnnkit.quantized_regions import mark_quantized_regions
from qnnkit.rewrite import replace_node, rewrite
from qnnkit.tracing import Recorder
from qnnkit_htp import fusion, precision, sparsity
from qnnkit_htp.constant_kernels import fold_constant_kernels
from qnnkit_htp.constants import ConstantFolder
from qnnkit_htp.machine import Machine
from qnnkit_htp.plan import Plan
from qnnkit_htp.planner import is_alias, kernel_name, plan_program
from qnnkit_htp.primitives import Primitive, with_tail
from qnnkit_htp.selection import KernelChooser
from qnnkit_htp.terms import clamp


def prepare(program: Program, options: GraphOptions, catalog: Catalog, machine: Machine) -> tuple[Plan, Description]:
    """Rewrite a program in place, and plan it."""
    folder, chooser = ConstantFolder(catalog, machine), KernelChooser(catalog, vector=machine.has_vectors)
    recorder = Recorder.start(program, catalog)

    def simplify(each: Program, evaluate: Evaluate = folder.among_rules) -> None:
        fold_constant_kernels(each, chooser, machine)
        clean_up(each, evaluate)

    firings = rewrite(program, [chooser.dequantizing_rule()], catalog, observer=recorder)
    sparsity.take_apart(program, catalog)
    mark_quantized_regions(program)
    simplify(program, catalog.evaluate)  # In the declared precision, before any rule narrows a constant.
    if options.relaxed_precision:
        fit_constants_to_float16(program, catalog)

    rules = [each for package in catalog.packages for each in package.rules]
    flags = [Flag.RELAXED_PRECISION] if options.relaxed_precision else []
    firings += rewrite(program, [*rules, *precision.rules(rules)], catalog, flags, simplify, recorder)
    nodes = tuple(NodeInfo.of(node, chooser.choose(node).name) for node in program)
    if recorder:
        recorder.finish(program, [chooser.explain(node) for node in program])

    chooser.lower(program)
    if options.saturate:
        _saturate(program, catalog)
    clean_up(program)
    rewrite(program, fusion.RULES, catalog)
    clean_up(program, folder.among_steps)

    steps = [step for step in program if isinstance(step, Primitive) and not is_alias(step)]
    return plan_program(program), Description(nodes, tuple(map(_describe_step, steps)), tuple(firings))


def _saturate(program: Program, catalog: Catalog) -> None:
    """Clamp before every rounding to float16. Before fusion, each is the store at the end of a tail."""
    for step in list(program):
        if isinstance(step, Primitive) and step.tail and step.out.dtype is DType.FLOAT16 and not step.view:

            def clamped(g: Builder, step: Primitive = step) -> object:
                assert step.tail
                term = clamp(step.term, -FLOAT16_MAX, FLOAT16_MAX)
                return with_tail(g, step.params, step.inputs[: step.arity], term, step.tail.shape, step.out.type)

            replace_node(program, catalog, step, clamped, "saturation")


def _describe_step(step: Primitive) -> NodeInfo:
    kernel = kernel_name(step.kernel)
    info = NodeInfo.of(step, kernel)
    tail = {"tail": tuple(each.op for each in step.tail.instructions)} if step.tail else {}
    return NodeInfo(info.name, kernel, kernel, info.source, info.inputs, info.outputs, tail)
