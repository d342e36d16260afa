"""What a package's kernels mean for context binaries and other devices."""

import pytest

import qnnkit
from qnnkit import CFunction, ErrorCode, Kernel, QnnError

from .samples import Scale, X, finalized, package

SOURCE = """
#include "qnnkit_kernel.h"
QK_EXPORT qk_status scale(const qk_call *call) {
  for (size_t i = 0; i < call->inputs->count; i++)
    ((float *)call->outputs->data)[i] = ((const float *)call->inputs->data)[i] * call->floats[0];
  return QK_OK;
}
"""


def test_a_saved_graph_finds_a_compiled_kernel_by_package_and_symbol():
    sample = package(Kernel(Scale, CFunction("scale", source=SOURCE)))
    binary = finalized([sample]).context.to_bytes()
    restored = qnnkit.open_backend("htp", [sample]).load_context(binary).graph("graph")
    assert restored.execute({"x": X})["y"].tolist() == (2 * X).tolist()
    for packages in ([], [package()]):
        with pytest.raises(QnnError, match="Sample") as caught:
            qnnkit.open_backend("htp", packages).load_context(binary)
        assert caught.value.code == ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND


@pytest.mark.parametrize("device", ["hexagon-qemu", "android-qemu"])
def test_a_graph_with_a_numpy_kernel_refuses_to_run_on_another_device(device, monkeypatch):
    with qnnkit.open_backend("htp", [package()]) as backend:
        monkeypatch.setattr(backend.driver.emulated, "link", lambda device: None)  # It is refused before any is used.
        graph = backend.create_context(backend.create_device(device)).create_graph("graph")
        graph.output("y", graph.op(Scale, graph.input("x", X.shape)))
        with pytest.raises(QnnError, match=f"(?s)cannot be run on '{device}'.*numpy kernel 'Sample::scale'"):
            graph.finalize()
