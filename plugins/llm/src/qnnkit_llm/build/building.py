"""`qnnkit llm build` as a function."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from qnnkit import Backend, open_backend
from qnnkit.extend import files, overwrites, suggest
from qnnkit.targets import Chip, find_chip
from qnnkit.tooling import Progress, read_text, usage_error
from qnnkit_llm.build.parts import PART_WEIGHTS, read_part, split
from qnnkit_llm.build.quantizing import Quantizer
from qnnkit_llm.bundle.genie_config import BACKEND_CONFIG, GENIE_CONFIG, backend_config, check_for_genie, genie_config
from qnnkit_llm.bundle.manifest import Manifest, json_bytes
from qnnkit_llm.bundle.writing import writing_bundle
from qnnkit_llm.graphs import genie, htp
from qnnkit_llm.graphs.weights import Part
from qnnkit_llm.source import vocabulary
from qnnkit_llm.source.architecture import Architecture
from qnnkit_llm.source.checkpoint import Checkpoint
from qnnkit_llm.source.settings import Settings

SCHEMES = {"float16": None, "w8a16": 8, "w4a16": 4}
DEFAULT_CONTEXT = 4096
LONGEST_CONTEXT = 131072
_CALIBRATION_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class BuildReport:
    """What a build wrote."""

    folder: Path
    scheme: str
    context: int
    parts: int
    soc: str | None
    files: dict[str, int]
    """Each file's size in bytes."""
    seconds: float
    vendor_seconds: float
    """How much of that went to Qualcomm's compiler."""


@overwrites.guarding()
def build_bundle(
    model: files.PathLike,
    folder: files.PathLike,
    *,
    scheme: str = "float16",
    text: files.PathLike | None = None,
    context: int | None = None,
    soc: str | None = None,
    options: Mapping[str, object] | None = None,
    threads: int | None = None,
    part_weights: int = PART_WEIGHTS,
) -> BuildReport:
    """Build a model, given by its folder or its name on the Hub, into a bundle.

    `text` is the file on which a quantized scheme calibrates. With `soc` the bundle is also one for Genie, and
    `options` are the `qualcomm` backend's. A part holds at most `part_weights` weights, or one layer or table.
    """
    start, vendor_seconds, target = time.monotonic(), 0.0, Path(folder).expanduser()
    sample, chip = _calibration_text(scheme, text), None if soc is None else find_chip(soc)
    if options and not chip:
        raise usage_error("options are for Qualcomm's compiler, which would not be used.", "pass --soc too.")
    checkpoint = Checkpoint(model)
    architecture = checkpoint.architecture
    context = _checked_context(architecture, context)
    spans = split(architecture, part_weights)
    suffixes = {"htp": "qnnctx"} | ({"qualcomm": "bin"} if chip else {})
    parts = {name: [f"part_{x.number}_of_{len(spans)}.{end}" for x in spans] for name, end in suffixes.items()}
    manifest = _manifest(checkpoint, scheme, context, parts)
    small_files = _tokenizer_files(checkpoint)

    with contextlib.ExitStack() as stack:
        backend = stack.enter_context(open_backend("htp", threads=threads))
        quantizer = vendor = None
        if bits := SCHEMES[scheme]:
            quantizer = Quantizer(backend, architecture, bits, _calibration_tokens(checkpoint, sample))
        if chip:
            check_for_genie(architecture, context, chip)
            settings = {"weight_sharing": chip.shares_weights, **(options or {})}
            vendor = stack.enter_context(open_backend("qualcomm", options=settings))
            small_files |= _genie_files(checkpoint, manifest, chip, vendor)
        names = [*small_files, *(name for binaries in parts.values() for name in binaries)]
        writer = stack.enter_context(writing_bundle(target, names))
        progress = stack.enter_context(Progress("building", architecture.layers * (1 + len(parts))))
        for index, span in enumerate(spans):
            part = read_part(checkpoint, span, quantizer, progress)
            _compile_for_htp(backend, architecture, part, context, writer.drafts / parts["htp"][index])
            progress.advance(len(span.layers))
            if vendor:
                began, file = time.monotonic(), writer.drafts / parts["qualcomm"][index]
                _compile_for_genie(vendor, soc, architecture, part, len(spans), context, file)
                vendor_seconds += time.monotonic() - began
                progress.advance(len(span.layers))
            del part
        for name, data in small_files.items():
            writer.write(name, data)
        writer.commit(manifest)
    sizes = {name: (target / name).stat().st_size for name in names}
    seconds = time.monotonic() - start
    return BuildReport(target, scheme, context, len(spans), chip.name if chip else None, sizes, seconds, vendor_seconds)


def _compile_for_htp(backend: Backend, model: Architecture, part: Part, context: int, file: Path) -> None:
    with backend.create_context() as graphs:
        for name, steps in ((htp.PROMPT, min(htp.PROMPT_STEPS, context)), (htp.TOKEN, 1)):
            htp.HtpDecoder(graphs.create_graph(name), model, steps, context).build(part)
        graphs.save(file)


def _compile_for_genie(
    backend: Backend, soc: str | None, model: Architecture, part: Part, parts: int, context: int, file: Path
) -> None:
    with backend.create_device(soc=soc) as device, backend.create_context(device) as graphs:
        for steps in (genie.prompt_steps(context), 1):
            graph = graphs.create_graph(genie.graph_name(steps, context, part.number, parts))
            genie.GenieDecoder(graph, model, steps, context).build(part)
        graphs.save(file)


def _calibration_text(scheme: str, text: files.PathLike | None) -> str:
    if scheme not in SCHEMES:
        raise usage_error(f"there is no scheme '{scheme}'.", suggest(scheme, SCHEMES, "schemes"))
    if not SCHEMES[scheme]:
        return ""
    if text is None:
        remedy = "pass --text FILE, with some 50 kB of text like that which the model will read."
        raise usage_error(f"the scheme {scheme} needs a text to calibrate on.", remedy)
    if not (sample := read_text(text)[:_CALIBRATION_CHARACTERS]).strip():
        raise usage_error(f"'{text}' holds no text.", "pass some 50 kB of text like that which the model will read.")
    return sample


def _calibration_tokens(checkpoint: Checkpoint, sample: str) -> list[int]:
    tokens: list[int] = vocabulary.read_tokenizer(checkpoint.folder).encode(sample).ids
    if not tokens or max(tokens) >= checkpoint.architecture.vocabulary:
        raise usage_error("the tokenizer does not turn the text into the model's tokens.", "use the model's own.")
    return tokens


def _checked_context(model: Architecture, context: int | None) -> int:
    longest = min(model.trained_context, LONGEST_CONTEXT)
    if context is None:
        return min(DEFAULT_CONTEXT, longest)
    if not isinstance(context, int) or not 2 <= context <= longest:
        cause = f"its max_position_embeddings is {model.trained_context}, and qnnkit's limit is {LONGEST_CONTEXT}."
        raise usage_error(f"the model cannot have a context of {context!r}.", f"choose from 2 to {longest}.", cause)
    return context


def _manifest(checkpoint: Checkpoint, scheme: str, context: int, parts: dict[str, list[str]]) -> Manifest:
    model, special_tokens = checkpoint.architecture, vocabulary.read_special_tokens(checkpoint.folder)
    generation = Settings.read(checkpoint.folder / "generation_config.json", optional=True)
    stop_tokens = {
        token for file in (checkpoint.config, generation) for token in vocabulary.token_ids(file, "eos_token_id")
    }
    if "eos_token" in special_tokens and (checkpoint.folder / vocabulary.TOKENIZER).exists():
        named = vocabulary.read_tokenizer(checkpoint.folder).token_to_id(special_tokens["eos_token"])
        stop_tokens.update([] if named is None else [named])
    return Manifest(
        model=checkpoint.name,
        scheme=scheme,
        context=context,
        vocabulary=model.vocabulary,
        rotary_frequencies=model.rotary.frequencies.tolist(),
        rotary_amplitude=model.rotary.amplitude,
        special_tokens=special_tokens,
        stop_tokens=sorted(stop_tokens),
        parts=parts,
    )


def _tokenizer_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    """Without a tokenizer, a bundle still takes token ids."""
    found = {}
    if (checkpoint.folder / vocabulary.TOKENIZER).exists():
        found[vocabulary.TOKENIZER] = read_text(checkpoint.folder / vocabulary.TOKENIZER).encode()
    if template := vocabulary.read_template(checkpoint.folder):
        found[vocabulary.TEMPLATE] = template.encode()
    return found


def _genie_files(checkpoint: Checkpoint, manifest: Manifest, chip: Chip, vendor: Backend) -> dict[str, bytes]:
    # Genie puts its bos-token before every prompt, so it gets one only if the tokenizer would do the same.
    added = vocabulary.read_tokenizer(checkpoint.folder).encode("").ids
    return {
        GENIE_CONFIG: json_bytes(genie_config(checkpoint.architecture, manifest, added[0] if added else None)),
        BACKEND_CONFIG: json_bytes(backend_config(chip, bool(vendor.driver.option_values["weight_sharing"]))),
    }
