"""`quantize`: preparation, calibration, the choice of encodings and the verdict, put together."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path

import qnnkit_onnx
from qnnkit import OpPackage, Plugins
from qnnkit.extend import Shapes, files, listed, overwrites, read_model, with_shapes
from qnnkit.probing import RunConfig
from qnnkit.targets import DEFAULT_CHIP, Chip, find_chip
from qnnkit.tooling import (
    FileFormat,
    Progress,
    counted,
    decibels,
    named_constants,
    named_shapes,
    read_samples,
    usage_error,
)
from qnnkit_accuracy.api import Topology
from qnnkit_onnx.api import OnnxModel
from qnnkit_onnx.edit import save, specialized
from qnnkit_quantize.calibration.equalization import equalize
from qnnkit_quantize.calibration.masks import mask_depths, with_modest_masks
from qnnkit_quantize.calibration.padding import find_padding
from qnnkit_quantize.calibration.samples import divide, spooled
from qnnkit_quantize.calibration.statistics import Calibration
from qnnkit_quantize.encodings import aimet
from qnnkit_quantize.encodings.activations import wanted_statistics
from qnnkit_quantize.encodings.aimet_files import Entry, read_entries
from qnnkit_quantize.encodings.assignment import Assigner, Precision
from qnnkit_quantize.encodings.qdq import write_qdq
from qnnkit_quantize.encodings.tables import Encodings
from qnnkit_quantize.graph.layers import Network
from qnnkit_quantize.graph.preparation import prepare
from qnnkit_quantize.precision.clipping import tune_ranges
from qnnkit_quantize.precision.plans import pinned_layers, precision_of
from qnnkit_quantize.precision.search import Search
from qnnkit_quantize.report import Report, float_nodes, precisions_of, shares_of_work
from qnnkit_quantize.scoring import Judge

_HELD_OUT_ONE_IN, _HELD_OUT_ONE_IN_FOR_A_TARGET = 8, 4
_PROBING_WORK, _FEWEST_PROBING, _MOST_PROBING = 6e9, 2, 8  # Multiply-adds of one trial, and samples.
_BLOCK_SIZES = (32, 64, 128, 256)  # Qualcomm's library miscomputes shorter blocks.


@overwrites.guarding()
def quantize(
    source: object,
    inputs: object,
    output: files.PathLike,
    *,
    scheme: str = "w8a16",
    soc: str | None = None,
    min_sqnr: float | None = None,
    pins: Mapping[str, str] | None = None,
    block_size: int | None = None,
    encodings: files.PathLike | None = None,
    from_encodings: files.PathLike | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, object] | None = None,
    op_packages: Iterable[str | OpPackage] = (),
    threads: int | None = None,
    executor: Executor | None = None,
    file_format: FileFormat | None = None,
) -> Report:
    """Write a float ONNX or PyTorch model as a QDQ model that a chip compiles, and say how close it comes.

    `inputs` and `executor` are as for `check`, and `pins` maps the names of nodes or tensors to precisions.
    The other arguments are the command's flags. If the report is not `ok`, nothing was written.
    """
    chip = find_chip(DEFAULT_CHIP if soc is None else soc)
    pinned = {name: precision_of(text, chip, pinned=True) for name, text in (pins or {}).items()}
    request = _Request(chip, precision_of(scheme, chip), min_sqnr, pinned, block_size or 0)
    request.check(has_inputs=inputs is not None, applies_file=from_encodings is not None)
    for path in (output, *([] if encodings is None else [encodings, _float_model_path(encodings)])):
        files.require_new_file(path)
    packages = (op_packages,) if isinstance(op_packages, str | OpPackage) else tuple(op_packages)
    config = RunConfig(float16=False, threads=threads, op_packages=packages)
    model = _float_model(source, config)
    entries = None if from_encodings is None else _entries_for(model, from_encodings)
    types = with_shapes(model.inputs, named_shapes(shapes or {}, model.inputs))
    if fixed := named_constants(constants, types):
        model = model.with_constants(fixed)
        model = specialized(model, config.catalog(), model.inputs)
    batches = read_samples(inputs, {name: types[name] for name in model.inputs}, file_format, fixed)
    with spooled(batches) if isinstance(inputs, Iterator) else contextlib.nullcontext(batches) as batches:
        one_in = 1 if entries is not None else _HELD_OUT_ONE_IN if min_sqnr is None else _HELD_OUT_ONE_IN_FOR_A_TARGET
        calibrating, held_out = divide(batches, one_in)
        overlap = entries is None and calibrating.places == held_out.places
        if overlap and min_sqnr is not None:
            raise usage_error("--min_sqnr needs samples to hold out, and there is only one.", "pass more, such as 32.")
        with Progress("preparing the model"):
            network = Network(prepare(model, next(iter(calibrating)).inputs, config, entries or ()), chip.quantization)
            padding = find_padding(network, batches)
            judge = Judge(model, held_out, padding, config)
        if entries is None:
            network, found = request.calibrate(model, network, Calibration(calibrating, padding, executor), judge)
        else:
            found = aimet.applied(network, entries)
    with Progress("scoring"):
        quantized = OnnxModel(write_qdq(network.outline, found))
        score, in_float = judge.score(quantized), float_nodes(quantized, network.outline, chip)
    precisions, remarks = precisions_of(network, found), request.remarks
    calibrated = 0 if entries is not None else len(calibrating)
    remarks.insert(0, _describe_samples(calibrated, len(held_out), overlap, padding is not None))
    if in_float and chip.float16 is not False:
        remarks.append(f"It needs float16 for {in_float}.")
    refusal = request.refusal(score.worst, in_float)
    if not refusal:
        save(quantized.proto, Path(output))
    if not refusal and encodings is not None:
        remarks.append(_export(network, found, encodings))
    return Report(
        not refusal,
        refusal or f"Wrote {output} for {chip.name}.",
        None if refusal else Path(output),
        chip.name,
        score.sqnr,
        score.top1,
        shares_of_work(network, precisions),
        precisions,
        calibrated,
        len(held_out),
        tuple(remarks),
    )


@dataclass(frozen=True)
class _Request:
    """The widths that were asked for, and what is done to reach them."""

    chip: Chip
    scheme: Precision
    min_sqnr: float | None
    pins: Mapping[str, Precision]
    block_size: int
    remarks: list[str] = field(default_factory=list)

    def check(self, *, has_inputs: bool, applies_file: bool) -> None:
        if not has_inputs:
            cause = "ranges and errors that are measured on made-up values say nothing about real ones."
            raise usage_error("quantizing needs samples.", "pass --inputs with some real inputs; 32 usually do.", cause)
        if self.min_sqnr is not None and not (isinstance(self.min_sqnr, int | float) and math.isfinite(self.min_sqnr)):
            raise usage_error(f"{self.min_sqnr!r} is not an SQNR.", "give a number of decibels, such as 30.")
        if applies_file and (self.pins or self.block_size):
            raise usage_error("--from_encodings decides every width.", "leave out --pin and --block_size.")
        if self.block_size and all(precision.weights != 4 for precision in (self.scheme, *self.pins.values())):
            raise usage_error("--block_size is for 4-bit weights.", "add --scheme w4a16, or leave it out.")
        if self.block_size and self.block_size not in _BLOCK_SIZES:
            raise usage_error(
                f"a block cannot have {self.block_size} weights.", f"choose one of {listed(_BLOCK_SIZES)}."
            )
        if self.block_size and not self.chip.quantization.lpbq:
            raise usage_error(f"{self.chip.name} has no weights in blocks.", "leave out --block_size.")

    def calibrate(
        self, original: OnnxModel, network: Network, calibration: Calibration, judge: Judge
    ) -> tuple[Network, Encodings]:
        """The float model as it is to be quantized, and its encodings."""
        if not network.layers:
            raise usage_error("there is nothing to quantize.", "run it as it is.", "no node computes on floats.")
        if self.min_sqnr is not None and all(array.dtype.kind != "f" for array in judge.expected[0].values()):
            raise usage_error("--min_sqnr needs a float output.", "export the model with its scores as an output.")
        pinned = pinned_layers(self.pins, Topology(original.graph), network)
        outline, rescaled = equalize(network.outline, calibration, self.scheme.activations, self.scheme.weights)
        network = Network(outline, network.rules)
        statistics = calibration.measure(outline, wanted_statistics(network), "calibrating")
        depths = mask_depths(network, statistics)
        network = Network(with_modest_masks(network, depths), network.rules, network.masked)
        assigner = Assigner(network, statistics, depths, self.block_size)
        plan = {layer.name: pinned.get(layer.name, self.scheme) for layer in network.layers}
        probing, tuned = _probing_judge(network, calibration), 0
        if network.rules.coarse_products or any(precision.activations == 8 for precision in plan.values()):
            tuned = tune_ranges(network, assigner.ranges, probing)
        with Progress("rounding the weights", len(plan)) as bar:
            found = assigner.assign(plan, bar.advance)
        if self.min_sqnr is not None:
            found = assigner.assign(
                Search(assigner, probing, judge, self.min_sqnr, pinned, bool(self.chip.float16)).run(plan)
            )
        done = [f"equalized channels in {counted(rescaled, 'place')}"] * bool(rescaled)
        done += [f"gave the masks a constant of {max(depths.values(), default=0):g}"] * bool(depths)
        done += [f"chose {counted(tuned, 'range')} by the outputs' error"] * bool(tuned)
        self.remarks.extend([f"Also {', '.join(done)}."] * bool(done))
        return network, found

    def refusal(self, sqnr: float, in_float: str) -> str:
        """Why nothing is written, if so."""
        if self.min_sqnr is not None and not sqnr >= self.min_sqnr:
            reach = f"the most that it reaches is {decibels(sqnr)}"
            return f"Nothing was written: {self.min_sqnr:g} dB is out of reach on {self.chip.name}, where {reach}."
        if in_float and self.chip.float16 is False:
            return f"Nothing was written: {self.chip.name} has no float16, which the model needs for {in_float}."
        return ""


def _float_model(source: object, config: RunConfig) -> OnnxModel:
    found = files.existing_file(source) if isinstance(source, str | os.PathLike) else source
    model = read_model(found, Plugins.installed()) or qnnkit_onnx.read(found)  # The latter says what is wrong.
    if not isinstance(model, OnnxModel):
        raise usage_error("only a float ONNX or PyTorch model can be quantized.", "pass the original, in ONNX.")
    if model.inputs.keys() != set(model.graph.inputs):
        model.build(config.catalog(), model.inputs)  # Says why it cannot take one of its inputs.
    if Topology(model.graph).is_quantized:
        raise usage_error("the model is quantized already.", "pass the float model that it was made from.")
    return model


def _entries_for(model: OnnxModel, path: files.PathLike) -> dict[str, Entry | None]:
    entries = read_entries(path)
    declared = (stored.name for stored in model.proto.graph.initializer)
    known = {*model.inputs, *declared, *(name for node in model.proto.graph.node for name in node.output)}
    if not entries or (unknown := [name for name in entries if name not in known]):
        cause = f"the model has no tensor {listed(unknown, limit=4)}." if entries else "it holds no encodings."
        raise usage_error(
            f"'{path}' does not belong to this model.", "pass the model that was exported with it.", cause
        )
    return entries


def _probing_judge(network: Network, calibration: Calibration) -> Judge:
    """Some calibration samples, as many as are quick to run once for every tensor."""
    work = sum(layer.multiply_adds for layer in network.layers)
    count = min(max(int(_PROBING_WORK / max(work, 1)), _FEWEST_PROBING), _MOST_PROBING)
    stride = max(len(calibration.batches.places) // count, 1)
    spread = itertools.islice(calibration.batches, 0, count * stride, stride)
    return Judge(network.outline.model, spread, calibration.padding, network.outline.config)


def _describe_samples(calibrated: int, judged: int, overlap: bool, padded: bool) -> str:
    if overlap:
        return (
            "It was calibrated and judged on the same sample, so other inputs will fare worse: pass more, such as 32."
        )
    which = f"Calibrated on {counted(calibrated, 'sample')} and judged on {counted(judged, 'other')}"
    return (
        f"{which if calibrated else 'Judged on ' + counted(judged, 'sample')}{', without padded positions' * padded}."
    )


def _float_model_path(encodings: files.PathLike) -> Path:
    return Path(f"{encodings}.onnx")


def _export(network: Network, found: Encodings, path: files.PathLike) -> str:
    float_model, content = aimet.exported(network, found)
    save(float_model, _float_model_path(path))
    with files.replacing(path) as file:
        file.write(content)
    return f"Wrote {path} for Qualcomm's converter, with the float model that it describes: {_float_model_path(path)}."
