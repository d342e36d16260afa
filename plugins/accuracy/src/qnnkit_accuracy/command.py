"""`qnnkit check`."""

from argparse import ArgumentParser, Namespace

from qnnkit.extend import Command

_EXAMPLES = """\
examples:
  qnnkit check model.onnx --inputs sample.npz
  qnnkit check model.onnx --inputs samples/ --fix repaired.onnx --html report.html
  qnnkit check model.onnx --input_list list.txt --layout nhwc --against output/
  qnnkit check model.onnx --inputs samples/ --strict --min-sqnr 40 --allow htp_limit

exit status: 0 fine or repaired, 1 a fault, 2 bad usage or input, 3 the backend failed"""


def _add_arguments(parser: ArgumentParser) -> None:
    from qnnkit import tooling

    parser.epilog = _EXAMPLES
    parser.add_argument("model", nargs="?", metavar="MODEL", help="an ONNX or .pt2 file")
    tooling.add_input_flags(parser, "inputs (made up, if there are none)")
    tooling.add_preparation_flags(parser)
    group = parser.add_argument_group("what to compare")
    group.add_argument("--against", metavar="DIR", help="a device's layer dump, from `qnn-net-run --debug`")
    group.add_argument("--reference", metavar="FLOAT.onnx", help="the float model that a quantized one was made from")
    group.add_argument("--backend", default="htp", help="also run on this one, such as qualcomm")
    group = parser.add_argument_group("what passes")
    group.add_argument("--min-sqnr", type=float, default=30.0, metavar="DB", help="for every output (default: 30)")
    group.add_argument("--strict", action="store_true", help="fail on warnings too")
    group.add_argument("--allow", action="append", default=[], metavar="KIND[:NODE]", help="waive a finding, or a kind")
    group = parser.add_argument_group("results")
    group.add_argument("--fix", metavar="OUT.onnx", help="write a model that computes the same, and fits float16")
    group.add_argument("--html", metavar="FILE", help="write a page with charts and every layer")
    group.add_argument("--json", action="store_true", help="report as JSON")
    tooling.add_scheduler_flag(parser)


def _run(arguments: Namespace) -> int:
    from qnnkit import tooling
    from qnnkit_accuracy import checking
    from qnnkit_accuracy.report import text

    if (model := arguments.model or tooling.model_among_inputs(arguments)) is None:
        raise tooling.usage_error("no model is given.", "name an ONNX file.")
    with tooling.cluster(arguments.scheduler) as executor:
        report = checking.check(
            model,
            tooling.given_inputs(arguments),
            shapes=dict(arguments.shape),
            constants=dict(arguments.constant),
            min_sqnr=arguments.min_sqnr,
            strict=arguments.strict,
            allow=arguments.allow,
            fix=arguments.fix,
            html=arguments.html,
            against=arguments.against,
            reference=arguments.reference,
            backend=arguments.backend,
            soc=arguments.soc,
            options=dict(arguments.option),
            op_packages=arguments.op_packages,
            threads=arguments.threads,
            executor=executor,
            file_format=tooling.file_format(arguments),
        )
    print(report.to_json() if arguments.json else text.render(report, colour=True))
    return 0 if (report.repair.report if report.repair and report.repair.report else report).ok else 1


COMMAND = Command("check", "find where a model breaks in float16, and repair it", _add_arguments, _run)
