"""`qnnkit quantize`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from qnnkit.extend import Command

_EXAMPLES = """\
examples:
  qnnkit quantize model.onnx --inputs samples/ -o quantized.onnx
  qnnkit quantize model.onnx --inputs samples/ --scheme w8a8 --min_sqnr 20 --soc QCS6490 -o quantized.onnx
  qnnkit quantize model.onnx --inputs samples/ --scheme w4a16 --block_size 32 --pin logits=w8a16 -o quantized.onnx
  qnnkit quantize model.onnx --inputs samples/ --from_encodings model.encodings -o quantized.onnx

exit status: 0 written, 1 the target or the chip is out of reach, 2 bad usage or input, 3 the backend failed"""


def _add_arguments(parser: ArgumentParser) -> None:
    from qnnkit import tooling

    parser.epilog = _EXAMPLES
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a float ONNX or .pt2 file")
    parser.add_argument("-o", "--output", required=True, metavar="OUT.onnx", help="the QDQ model to write")
    tooling.add_input_flags(parser, "samples (real ones, such as 32)")
    group = parser.add_argument_group("widths")
    decided = group.add_mutually_exclusive_group()
    decided.add_argument("--scheme", default="w8a16", help="w8a8, w8a16 (the default) or w4a16")
    decided.add_argument("--from_encodings", metavar="FILE", help="apply AIMET's encodings, and do not calibrate")
    group.add_argument("--block_size", type=tooling.positive(int), metavar="N", help="4-bit matrices in blocks (LPBQ)")
    group.add_argument("--min_sqnr", type=float, metavar="DB", help="widen layers until every output reaches this")
    group.add_argument(
        "--pin",
        action="append",
        type=_pin,
        default=[],
        metavar="NAME=PRECISION",
        help="give a node or tensor a scheme, w4a8, w16a16 or float16",
    )
    tooling.add_preparation_flags(parser, options=False)
    group = parser.add_argument_group("results")
    group.add_argument("--encodings", metavar="FILE", help="also write AIMET's format, and its float model FILE.onnx")
    group.add_argument("--json", action="store_true", help="report as JSON")
    tooling.add_scheduler_flag(parser)


def _run(arguments: Namespace) -> int:
    from qnnkit import tooling
    from qnnkit_quantize.quantizing import quantize

    if (model := arguments.model or tooling.model_among_inputs(arguments)) is None:
        raise tooling.usage_error("no model is given.", "name an ONNX file.")
    with tooling.cluster(arguments.scheduler) as executor:
        report = quantize(
            model,
            tooling.given_inputs(arguments),
            arguments.output,
            scheme=arguments.scheme,
            soc=arguments.soc,
            min_sqnr=arguments.min_sqnr,
            pins=dict(arguments.pin),
            block_size=arguments.block_size,
            encodings=arguments.encodings,
            from_encodings=arguments.from_encodings,
            shapes=dict(arguments.shape),
            constants=dict(arguments.constant),
            op_packages=arguments.op_packages,
            threads=arguments.threads,
            executor=executor,
            file_format=tooling.file_format(arguments),
        )
    print(report.to_json() if arguments.json else report)
    return 0 if report.ok else 1


def _pin(text: str) -> tuple[str, str]:
    name, _, precision = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"'{text}' is not like NAME=w8a16")
    return name.strip(), precision


COMMAND = Command("quantize", "write a fixed-point model that a chip compiles", _add_arguments, _run)
