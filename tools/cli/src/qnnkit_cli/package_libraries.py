"""The part of `qnnkit export` that is for Qualcomm's runtime: a package's libraries, and ONNX models that call them."""

import logging
from collections.abc import Mapping

from qnnkit import Array, OpDef, OpPackage, QnnError
from qnnkit.native import cc
from qnnkit_qualcomm.packages.instructions import instructions
from qnnkit_qualcomm.packages.libraries import build_library, targets
from qnnkit_qualcomm.packages.names import c_kernels, library_name
from qnnkit_qualcomm.packages.plain_form import plain_forms

log = logging.getLogger(__name__)

_OPSET = 18


def library_files(package: OpPackage) -> dict[str, bytes]:
    """Each target's library and their page, by path. There are none if the package has no C that can be built."""
    if reason := _why_none(package):
        log.warning("no libraries for Qualcomm's runtime are written: %s", reason)
        return {}
    contents = {"README.md": instructions(package).encode()}
    for target in targets():
        contents[f"lib/{target}/{library_name(package.name)}"] = build_library(package, target).read_bytes()
    return contents


def _why_none(package: OpPackage) -> str | None:
    kernels = list(c_kernels(package))
    if not kernels:
        return "the package has no C kernel."
    if unbuildable := [kernel.name for kernel, function in kernels if function.source is None]:
        return f"kernel '{unbuildable[0]}' has no `source=`. Give it one, or build with Bazel's `qnnkit_kernels`."
    try:
        cc.find_compiler()
    except QnnError as error:
        return f"{error.cause} To have them, {error.remedy}"
    return None


def onnx_model(
    package: OpPackage, node: OpDef, feeds: Mapping[str, Array], outputs: Mapping[str, Array]
) -> bytes | None:
    """One node in the form that ONNX Runtime's QNN provider needs, if its op has such a form."""
    from onnx import helper

    form = next((form for form in plain_forms(package) if form.op is type(node)), None)
    tensors = [*node.operands, *node.outputs]
    if form is None or len(feeds) != len(node.inputs) or any(tensor.quantization for tensor in tensors):
        return None
    inputs, results = (
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in side.items()
        ]
        for side in (feeds, outputs)
    )
    call = helper.make_node(node.op_name, list(feeds), list(outputs), domain=package.name, **form.attributes_of(node))
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(package.name, 1)]
    graph = helper.make_graph([call], node.op_name, inputs, results)
    model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
    return model
