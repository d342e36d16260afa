"""`qnnkit llm`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict

import qnnkit_llm
from qnnkit.extend import Command

_EXAMPLES = """\
examples:
  qnnkit llm build HuggingFaceTB/SmolLM2-135M-Instruct --scheme float16 -o smol
  qnnkit llm build ./model --scheme w4a16 --text sample.txt --soc SM8650 -o bundle
  qnnkit llm chat smol --prompt "What is an NPU?"
  qnnkit llm eval smol --text test.txt"""


def _add_arguments(parser: ArgumentParser) -> None:
    from qnnkit import tooling

    parser.epilog = _EXAMPLES
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    count = tooling.positive(int)

    def action(name: str, summary: str, run: Callable[[Namespace], int]) -> ArgumentParser:
        own = actions.add_parser(name, help=summary, description=summary)
        own.set_defaults(llm_action=run)
        return own

    build = action("build", "turn a Hugging Face model into a bundle", _build)
    build.add_argument("model", metavar="MODEL", help="a folder, or a name on the Hub")
    build.add_argument("-o", "--output", required=True, metavar="DIR", help="the bundle's folder")
    build.add_argument("--scheme", default="float16", help="float16 (the default), w8a16 or w4a16")
    build.add_argument("--text", metavar="FILE", help="the text on which w8a16 and w4a16 calibrate")
    build.add_argument("--context", type=count, metavar="N", help="the most tokens at once; default: up to 4096")
    build.add_argument("--soc", metavar="CHIP", help="also make it a Genie bundle for this chip, such as SM8650")
    tooling.add_option_flag(build)

    chat = action("chat", "talk to a bundle", _chat)
    chat.add_argument("--prompt", metavar="TEXT", help="reply to this and stop; by default, to each line of input")
    chat.add_argument("--system", metavar="TEXT", help="a system message")
    chat.add_argument("--max_tokens", type=count, metavar="N", help="the longest reply")
    chat.add_argument("--temperature", type=float, default=0.0, metavar="T", help="default: 0, which is greedy")
    chat.add_argument("--top_k", type=int, default=0, metavar="K", help="sample among the K likeliest tokens")
    chat.add_argument("--top_p", type=float, default=1.0, metavar="P", help="and among the fewest that have P in all")
    chat.add_argument("--seed", type=int, metavar="N", help="makes sampling repeatable")

    score = action("eval", "measure a bundle's perplexity and speed", _evaluate)
    score.add_argument("--text", required=True, metavar="FILE", help="the text to predict")
    score.add_argument("--tokens", type=count, default=2048, metavar="N", help="how much of it; default: 2048")
    score.add_argument("--window", type=count, default=512, metavar="N", help="in windows of this; default: 512")

    for runs in (chat, score):
        runs.add_argument("bundle", metavar="DIR", help="what `qnnkit llm build` wrote")
        runs.add_argument("--backend", default="htp", help="htp (the default), or qualcomm for the vendor's emulator")
    for own in (build, chat, score):
        own.add_argument("--threads", type=count, metavar="N", help="default: every core")
    for reports in (build, score):
        tooling.add_json_flag(reports)


def _build(arguments: Namespace) -> int:
    from qnnkit import tooling

    report = qnnkit_llm.build_bundle(
        arguments.model,
        arguments.output,
        scheme=arguments.scheme,
        text=arguments.text,
        context=arguments.context,
        soc=arguments.soc,
        options=dict(arguments.option),
        threads=arguments.threads,
    )
    if arguments.json:
        tooling.print_json(asdict(report))
        return 0
    print(f"wrote {report.folder} in {report.seconds:.0f} s: {report.scheme}, with a context of {report.context:,}")
    tooling.print_table(["file", "bytes"], [(name, f"{size:,}") for name, size in report.files.items()], right=[1])
    if report.soc:
        print(f"it is also a Genie bundle for {report.soc}; Qualcomm's compiler took {report.vendor_seconds:.0f} s")
    return 0


def _chat(arguments: Namespace) -> int:
    sampling = {name: getattr(arguments, name) for name in ("max_tokens", "temperature", "top_k", "top_p", "seed")}
    messages = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
    with qnnkit_llm.load(arguments.bundle, arguments.backend, arguments.threads) as model:
        for prompt in _typed_lines() if arguments.prompt is None else [arguments.prompt]:
            messages.append({"role": "user", "content": prompt})
            pieces = model.chat(messages, **sampling)
            try:
                messages.append({"role": "assistant", "content": _show(pieces)})
            except qnnkit_llm.ContextFullError as error:
                print(f"{error.summary} Build the bundle with a larger --context for more.", file=sys.stderr)
                break
    return 0


def _typed_lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line.strip()


def _show(pieces: Iterator[str]) -> str:
    """Print a reply as it comes, without the control characters that a terminal would obey."""
    reply = ""
    try:
        for piece in pieces:
            reply += piece
            print("".join(x for x in piece if x in "\n\t" or not (x < " " or "\x7f" <= x < "\xa0")), end="", flush=True)
    finally:
        print()
    return reply


def _evaluate(arguments: Namespace) -> int:
    from qnnkit import tooling

    text = tooling.read_text(arguments.text)
    with qnnkit_llm.load(arguments.bundle, arguments.backend, arguments.threads) as model:
        scores = qnnkit_llm.evaluate(model, text, tokens=arguments.tokens, window=arguments.window)
    if arguments.json:
        tooling.print_json(asdict(scores))
        return 0
    print(f"perplexity {scores.perplexity:.2f}, over the first {scores.tokens:,} tokens in windows of {scores.window}")
    print(f"{scores.tokens_per_second:.1f} tokens a second, and {scores.prompt_tokens_per_second:.0f} in a prompt")
    return 0


def _run(arguments: Namespace) -> int:
    return int(arguments.llm_action(arguments))


COMMAND = Command("llm", "build, run and score a language model", _add_arguments, _run)
