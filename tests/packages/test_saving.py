"""A context binary and the packages whose kernels it names."""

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
