"""The runtime's statuses as errors that name the node, the cause and the remedy."""

from qnnkit import ErrorCode, QnnError
from qnnkit.sizes import size_mismatch
from qnnkit_htp.native import lib
from qnnkit_htp.plan.plan import Plan


def failure(plan: Plan, status: int, position: int) -> QnnError:
    """The error for a status. `position` is what `qk_graph_position` gave."""
    if status == lib.QK_GUARD_FAILED:
        return size_mismatch(plan.guards[position])
    if status == lib.QK_BAD_SHAPE:
        return size_mismatch("a tensor would be larger than its maximum, or have a negative size.")
    if status == lib.QK_NO_MEMORY:
        return QnnError(
            ErrorCode.COMMON_ERROR_MEM_ALLOC,
            "there is not enough memory for this graph's tensors.",
            remedy="use smaller inputs, or free some memory.",
        )
    if status == lib.QK_MALFORMED:
        return QnnError(
            ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY,
            "this graph's plan is damaged.",
            remedy="compile the model again.",
        )
    node, kernel = plan.steps[position]
    code, cause, remedy = {
        lib.QK_BAD_INDEX: (
            ErrorCode.GRAPH_ERROR_INVALID_TENSOR,
            "an index is out of range.",
            "check the values that reach its indices.",
        ),
        lib.QK_BAD_SPARSITY: (
            ErrorCode.GRAPH_ERROR_TENSOR_SPARSITY,
            "a sparse tensor has too many elements, or one outside its shape.",
            "check its indices and its capacity.",
        ),
        lib.QK_INVALID: (
            ErrorCode.COMMON_ERROR_GENERAL,
            f"kernel '{kernel}' does not take these tensors or parameters.",
            "if it is a package's, narrow what it accepts; if the graph came from a file, compile it again.",
        ),
    }.get(status, (ErrorCode.COMMON_ERROR_GENERAL, f"kernel '{kernel}' reported a failure.", ""))
    op_types = dict.fromkeys(each.op_type for each in plan.kernels if not isinstance(each, str) and each.name == kernel)
    op = f" ({' or '.join(op_types)})" if op_types else ""
    return QnnError(code, f"node '{node}'{op} failed.", cause, remedy)
