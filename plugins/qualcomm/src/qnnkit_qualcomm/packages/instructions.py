"""The page that goes with a package's exported libraries: how to register them, and how to write its nodes."""

from qnnkit import OpPackage
from qnnkit_qualcomm.packages.libraries import HOST
from qnnkit_qualcomm.packages.names import library_name, provider_symbol, vendor_name
from qnnkit_qualcomm.packages.plain_form import PlainForm, plain_forms, why_no_plain_form


def registration(package: OpPackage, host_library: str) -> dict[str, str]:
    """What each runtime is told, on x86-64 and on a device, where the Hexagon library is found by its name."""
    entry, names = provider_symbol(package.name), [form.op.op_name for form in plain_forms(package)]
    on_host, on_dsp = f"{host_library}:{entry}:CPU", f"{library_name(package.name)}:{entry}:HTP"
    # ONNX Runtime wants an op's name with each library, even for a compiled model, which has no node of the package's.
    keys = names or [vendor_name(package.name)]
    return {
        "qnn-net-run": on_host,
        "qnn-net-run on a device": on_dsp,
        "onnxruntime": ",".join(f"{name}:{on_host}" for name in keys),
        "onnxruntime on a device": ",".join(f"{name}:{on_dsp}" for name in keys),
        "ORT_QNN_CUSTOM_OP_DOMAINS": f"{package.name}:{','.join(names)}",
    }


def instructions(package: OpPackage) -> str:
    """A Markdown page for the folder that holds lib/TARGET."""
    library = library_name(package.name)
    lines = registration(package, f"lib/{HOST}/{library}")
    forms = {form.op: form for form in plain_forms(package)}
    rows = [
        f"| {op.op_name} | {_attribute(forms[op])} |"
        if op in forms
        else f"| {op.op_name} | It has no such form, since {why_no_plain_form(package, op)}. Compile it with qnnkit. |"
        for op in package.ops
    ]
    return f"""# {package.name} for Qualcomm's HTP

| library | use | target |
| --- | --- | --- |
| lib/{HOST}/{library} | Preparing a graph, and the emulator | CPU |
| lib/android-arm64/{library} | Preparing a graph on the device | CPU |
| lib/hexagon-vNN/{library} | Running. Put that of the chip's version in a folder of ADSP_LIBRARY_PATH | HTP |

The Android and Hexagon libraries have run under QEMU only. To prepare on a device, register both, parted by a comma.

## qnn-net-run

    --op_packages {lines["qnn-net-run"]}

On a device, with a context binary:

    --op_packages {lines["qnn-net-run on a device"]}

## ONNX Runtime

Give the QNN provider this option, with an absolute path:

    "op_packages": "{lines["onnxruntime"]}"

On a device, with a compiled model:

    "op_packages": "{lines["onnxruntime on a device"]}"

A model that `qnnkit compile` wrote needs no more. For a model with the package's nodes, set this before registering the
provider:

    ORT_QNN_CUSTOM_OP_DOMAINS={lines["ORT_QNN_CUSTOM_OP_DOMAINS"]}

A node has the domain `{package.name}`, the op's inputs at rank 4 or less, and `value_info` for its outputs.
ONNX Runtime passes attributes without names and in any order, so a node has at most one. Each case's model.onnx is an
example.

| op | its attribute |
| --- | --- |
{chr(10).join(rows)}
"""


def _attribute(form: PlainForm) -> str:
    entries = [param.name for param in form.entries] + ["each input's rank", "each output's rank"] * form.needs_ranks
    if not entries:
        return "None."
    holds = f"floats in this order: {', '.join(entries)}" if form.is_list else "a number"
    return f"`{form.attribute}`, {holds}." + " Without it, the defaults apply." * (form.defaults is not None)
