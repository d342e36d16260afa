"""Reads the original's structure, and writes the repaired model, without ever touching the original."""

import os
from pathlib import Path

import onnx
from onnx import external_data_helper, inliner, numpy_helper

from qnnkit import ErrorCode, QnnError
from qnnkit.extend import files, overwrites
from qnnkit_accuracy.graph.topology import Topology

_LARGEST_MESSAGE = (2 << 30) - (64 << 20)  # Protobuf's limit, less room for the nodes.
_SMALLEST_EXTERNAL = 1024


def require_new_file(path: files.PathLike) -> None:
    """Refuse, before the work, a file that cannot be written or that is an input or another output."""
    overwrites.will_write(path)
    target = Path(os.path.realpath(Path(path).expanduser()))
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder." if target.is_dir() else "its folder does not exist."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"cannot write '{path}'.", cause, "name another file.")


def skeleton_of(source: object, topology: Topology) -> onnx.ModelProto:
    """A copy of a model, without the initializers' data that the topology holds."""
    proto, path = onnx.ModelProto(), Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if isinstance(source, onnx.ModelProto):
        proto.CopyFrom(source)
    else:
        proto.ParseFromString(bytes(files.map_file(path) if path else source))  # type: ignore[call-overload]
    for stored in proto.graph.initializer:
        if stored.name in topology.constants and stored.data_type not in (stored.INT4, stored.UINT4):
            stored.CopyFrom(onnx.TensorProto(name=stored.name))
    if path:  # What is left outside, such as a subgraph's weights. The importer has vetted those paths.
        external_data_helper.load_external_data_for_model(proto, str(path.parent))
    skeleton = onnx.ModelProto()
    skeleton.CopyFrom(proto)  # Protobuf frees nothing until the whole message goes.
    return skeleton


def with_functions_inlined(skeleton: onnx.ModelProto, topology: Topology) -> onnx.ModelProto:
    """The whole model, with each call of a local function replaced by its body."""
    model = inliner.inline_local_functions(skeleton)
    for stored in model.graph.initializer:
        if not stored.data_type:
            stored.CopyFrom(numpy_helper.from_array(topology.constants[stored.name], stored.name))
    return model


def save(model: onnx.ModelProto, path: Path) -> None:
    """Write a model. Weights that one file cannot hold go into a new file beside it."""
    large = [each for each in model.graph.initializer if len(each.raw_data) >= _SMALLEST_EXTERNAL]
    if sum(len(each.raw_data) for each in large) > _LARGEST_MESSAGE:
        beside, number = path.expanduser().with_name(f"{path.name}.data"), 1
        while beside.exists():  # It may be another model's, even the original's.
            beside = beside.with_name(f"{path.name}.{(number := number + 1)}.data")
        with files.replacing(beside) as file:
            for each in large:
                external_data_helper.set_external_data(each, beside.name, file.tell(), len(each.raw_data))
                file.write(each.raw_data)
                each.ClearField("raw_data")
    with files.replacing(path) as file:
        file.write(model.SerializeToString())
