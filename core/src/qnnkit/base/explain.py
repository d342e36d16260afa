"""What QNN's error codes usually mean, and what to try."""

# ruff: noqa: ISC004 (the table's type checks that each row has two strings)

import re
from dataclasses import dataclass

from qnnkit.base.codes import ErrorCode as Code
from qnnkit.base.errors import QnnError, suggest

_STALE = "is null, was freed (perhaps with its parent), or came from another library."
_CHECK_CREATION = "check the result of the call that made it, and the order of the frees."
_READ_LOG = "read the log just before the failure: create a logger, or pass `-v` to qnnkit."
_USE_INIT = "start each struct from its _INIT macro, and end a config array with NULL."
_MATCH_SDK = "take every library, on the host and on the DSP, from one SDK release."
_COMPARE = "`qnnkit inspect FILE --soc CHIP --runtime VERSION` tells whether it loads there, and what it needs."
_COMPILE_AGAIN = "write it again with `qnnkit compile`, for the runtime and chip that will load it."

# The usual causes, and what to try.
_ADVICE: dict[Code, tuple[str, str]] = {
    Code.COMMON_ERROR_NOT_SUPPORTED: (
        "the backend lacks this feature. Qualcomm's x86 library has no signals, registered memory, asynchronous "
        "runs, dynamic dimensions or shared weights (the option weight_sharing). From propertyHasCapability, it "
        "only means no.",
        "ask propertyHasCapability first; `qnnkit backends` lists what each backend has.",
    ),
    Code.COMMON_ERROR_MEM_ALLOC: (
        "by its name, memory ran out. But Qualcomm's HTP also returns it from graphFinalize for any graph that it "
        "cannot prepare: an unknown op, an op on types or ranks that it has no kernel for, or a tensor too large "
        "for its on-chip memory.",
        "run the model with `qnnkit run MODEL --backend qualcomm`, which names the node; or call "
        "backendValidateOpConfig on each node.",
    ),
    Code.COMMON_ERROR_SYSTEM: ("the operating system or the DSP's driver refused a request.", _READ_LOG),
    Code.COMMON_ERROR_INVALID_ARGUMENT: (
        "an argument is null or out of range, or a file cannot be used.",
        "check the arguments against the call's declaration.",
    ),
    Code.COMMON_ERROR_OPERATION_NOT_PERMITTED: (
        "the context came from a binary, so it takes no new graphs and cannot be saved again.",
        "build in a new context, or keep the binary that you have.",
    ),
    Code.COMMON_ERROR_PLATFORM_NOT_SUPPORTED: (
        "the library does not know this chip.",
        "use a newer SDK, or a backend that the chip has.",
    ),
    Code.COMMON_ERROR_SYSTEM_COMMUNICATION: (
        "the DSP crashed and was restarted, often by a kernel that faulted or a run that took too long.",
        "free the context and create it again; test custom kernels with `--device hexagon-qemu`.",
    ),
    Code.COMMON_ERROR_INCOMPATIBLE_BINARIES: (
        "the libraries are of different versions, such as the stub and the DSP's skel; or they do not know the "
        "Hexagon version that the device or the context binary has.",
        f"{_MATCH_SDK[:-1]}; {_COMPARE}",
    ),
    Code.COMMON_ERROR_LOADING_BINARIES: (
        "a library is missing, is for another processor, or needs one that is missing; on a device, often the "
        "DSP's skel library.",
        "check LD_LIBRARY_PATH and, on a device, ADSP_LIBRARY_PATH, whose separator is `;`.",
    ),
    Code.COMMON_ERROR_RESOURCE_UNAVAILABLE: (
        "something that the backend needs is in use or is not there.",
        "close other users of the device, and try again.",
    ),
    Code.COMMON_ERROR_SYSTEM_COMMUNICATION_FATAL: (
        "the DSP crashed and did not recover.",
        "free everything and start the process again.",
    ),
    Code.COMMON_ERROR_GENERAL: (
        "a failure with no code of its own. Qualcomm's HTP returns it from graphAddNode on a finalized graph.",
        _READ_LOG,
    ),
    Code.PROPERTY_ERROR_UNKNOWN_KEY: ("the library is older than the capability key.", "treat it as not supported."),
    Code.OP_PACKAGE_ERROR_LIBRARY_ALREADY_INITIALIZED: ("the op package was started twice.", "register it once."),
    Code.OP_PACKAGE_ERROR_LIBRARY_NOT_INITIALIZED: ("the op package was used before its start.", "register it first."),
    Code.OP_PACKAGE_ERROR_INVALID_HANDLE: (f"the op package's handle {_STALE}", _CHECK_CREATION),
    Code.OP_PACKAGE_ERROR_INVALID_INFRASTRUCTURE: (
        "the op package was written for another backend.",
        "register the build of it that is meant for this one.",
    ),
    Code.OP_PACKAGE_ERROR_INVALID_INFO: ("the op package describes itself wrongly.", "correct its declarations."),
    Code.OP_PACKAGE_ERROR_VALIDATION_FAILURE: (
        "the backend refuses this node: its shapes do not agree, a parameter is missing or of the wrong type, or "
        "there is no kernel for its types or rank. The HTP has few kernels for int64 and for ranks above 5.",
        "build the same node with `graph.op`, which says what is wrong with it.",
    ),
    Code.OP_PACKAGE_ERROR_INVALID_ARGUMENT: ("the op package was given a null argument.", _READ_LOG),
    Code.BACKEND_ERROR_CANNOT_INITIALIZE: (
        "the backend cannot start: its library is not installed, or it cannot find what it needs.",
        "run `qnnkit doctor`.",
    ),
    Code.BACKEND_ERROR_TERMINATE_FAILED: ("the backend could not clean up.", "free its contexts first."),
    Code.BACKEND_ERROR_NOT_SUPPORTED: ("the backend lacks this call or option.", "ask propertyHasCapability first."),
    Code.BACKEND_ERROR_INVALID_ARGUMENT: (
        "an argument is null, or no backend has that name.",
        "check the arguments; `qnnkit backends` lists the names.",
    ),
    Code.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND: (
        "the op package does not load, or a node names one that is not registered. The standard ops are in qti.aisw.",
        "check its path and processor, and register it before building the graph.",
    ),
    Code.BACKEND_ERROR_OP_PACKAGE_IF_PROVIDER_NOT_FOUND: (
        "the op package does not export the symbol named.",
        'check the spelling, and that C++ declares it `extern "C"`.',
    ),
    Code.BACKEND_ERROR_OP_PACKAGE_REGISTRATION_FAILED: ("the op package loaded, but failed to start.", _READ_LOG),
    Code.BACKEND_ERROR_OP_PACKAGE_UNSUPPORTED_VERSION: (
        "the op package was built for another version of the interface.",
        "build it again with this release.",
    ),
    Code.BACKEND_ERROR_OP_PACKAGE_DUPLICATE: ("an op package of that name is registered.", "register it once."),
    Code.BACKEND_ERROR_INCONSISTENT_CONFIG: (
        "another backend of this process was created with other options.",
        "use the same options, or another process.",
    ),
    Code.BACKEND_ERROR_INVALID_HANDLE: (f"the backend or logger {_STALE}", _CHECK_CREATION),
    Code.BACKEND_ERROR_INVALID_CONFIG: ("a backend option is unknown or out of range.", _USE_INIT),
    Code.CONTEXT_ERROR_INVALID_ARGUMENT: (
        "from contextCreateFromBinary, usually a newer SDK wrote the binary than the one that loads it. Otherwise an "
        "argument is null, or the buffer is too small for the binary.",
        f"{_COMPARE[:-1]}; or ask contextGetBinarySize for the size.",
    ),
    Code.CONTEXT_ERROR_CTX_DOES_NOT_EXIST: ("the context was never created, or was freed.", _CHECK_CREATION),
    Code.CONTEXT_ERROR_INVALID_HANDLE: (f"the context, backend or device {_STALE}", _CHECK_CREATION),
    Code.CONTEXT_ERROR_NOT_FINALIZED: ("a graph of the context is not finalized.", "finalize each before saving."),
    Code.CONTEXT_ERROR_BINARY_VERSION: ("a newer release wrote the context binary.", _COMPILE_AGAIN),
    Code.CONTEXT_ERROR_CREATE_FROM_BINARY: (
        "the context binary is for a newer Hexagon, needs more VTCM than the chip has, or uses an op package that is "
        "not registered. Or it is cut short, altered, or another runtime's: qnnkit's and Qualcomm's formats differ.",
        _COMPARE,
    ),
    Code.CONTEXT_ERROR_GET_BINARY_SIZE_FAILED: ("the context cannot be saved.", _READ_LOG),
    Code.CONTEXT_ERROR_GET_BINARY_FAILED: ("the context cannot be saved, or the buffer is too small.", _READ_LOG),
    Code.CONTEXT_ERROR_BINARY_CONFIGURATION: ("the context binary is for another chip.", _COMPILE_AGAIN),
    Code.CONTEXT_ERROR_SET_PROFILE: ("the profile cannot be attached.", "pass one that no other call is using."),
    Code.CONTEXT_ERROR_INVALID_CONFIG: ("a context option is unknown, or enables a graph that is absent.", _USE_INIT),
    Code.CONTEXT_ERROR_BINARY_SUBOPTIMAL: (
        "the context binary is for a lesser chip, and strict compatibility is on.",
        _COMPILE_AGAIN,
    ),
    Code.CONTEXT_ERROR_ABORTED: ("a signal stopped the loading.", "load it again."),
    Code.CONTEXT_ERROR_TIMED_OUT: ("the loading outlasted its signal's timeout.", "allow more time."),
    Code.CONTEXT_ERROR_INCREMENT_INVALID_BUFFER: (
        "that is not the piece that contextGetIncrementalBinary gave.",
        "release each piece with the pointer and offset that it came with.",
    ),
    Code.GRAPH_ERROR_INVALID_ARGUMENT: (
        "an argument is null, an option is wrong, or the number of inputs or outputs is not the graph's.",
        "pass every input and output, each once.",
    ),
    Code.GRAPH_ERROR_INVALID_HANDLE: (f"the graph or context {_STALE}", _CHECK_CREATION),
    Code.GRAPH_ERROR_GRAPH_DOES_NOT_EXIST: ("no graph has that name.", "`qnnkit inspect FILE` lists a binary's."),
    Code.GRAPH_ERROR_INVALID_NAME: ("the graph's name is empty or taken.", "give each graph of a context its own."),
    Code.GRAPH_ERROR_INVALID_TENSOR: (
        "a tensor's id, type, shape or buffer is not what the graph has. Often the struct was copied before its "
        "creation gave it an id, or the data is NCHW where the graph is NHWC.",
        "pass the structs that the creation filled in, or those that the System library reads from the binary.",
    ),
    Code.GRAPH_ERROR_INVALID_OP_CONFIG: (
        "the op or its package is unknown, or the node's inputs and parameters do not fit it.",
        "call backendValidateOpConfig on it, or build it with `graph.op`, which says what is wrong.",
    ),
    Code.GRAPH_ERROR_SET_PROFILE: ("the profile cannot be attached.", "pass one that no other call is using."),
    Code.GRAPH_ERROR_UNCONNECTED_NODE: (
        "a node reads a tensor that no earlier node writes.",
        "add the nodes in an order that can be executed.",
    ),
    Code.GRAPH_ERROR_CREATE_FAILED: ("the graph or one of its kernels cannot be created.", _READ_LOG),
    Code.GRAPH_ERROR_OPTIMIZATION_FAILED: (
        "a rewrite rule failed, or rules undo each other without end.",
        "finalize without op packages, to find the one at fault.",
    ),
    Code.GRAPH_ERROR_FINALIZE_FAILED: ("the graph is empty, has no outputs, or cannot be planned.", _READ_LOG),
    Code.GRAPH_ERROR_GRAPH_NOT_FINALIZED: ("the graph was run before it was finalized.", "finalize it first."),
    Code.GRAPH_ERROR_GRAPH_FINALIZED: ("the graph is finalized, so it cannot change.", "create another graph."),
    Code.GRAPH_ERROR_EXECUTION_ASYNC_FIFO_FULL: ("too many runs are waiting.", "wait for one, or deepen the queue."),
    Code.GRAPH_ERROR_SIGNAL_IN_USE: ("the signal serves another call.", "give each run in flight its own."),
    Code.GRAPH_ERROR_ABORTED: ("a signal stopped the run; its outputs are not valid.", "run the graph again."),
    Code.GRAPH_ERROR_PROFILE_IN_USE: ("the profile serves another graph or call.", "give each its own."),
    Code.GRAPH_ERROR_TIMED_OUT: (
        "the run, with its wait in the queue, outlasted its signal's timeout.",
        "allow more time, or raise the graph's priority.",
    ),
    Code.GRAPH_ERROR_SUBGRAPH: ("a subgraph was used as a graph.", "make the call on its parent."),
    Code.GRAPH_ERROR_DISABLED: ("the graph was not enabled when its context was loaded.", "add it to ENABLE_GRAPHS."),
    Code.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE: (
        "a dynamic size passed its maximum, on an input or on an output that depends on data, or sizes that must "
        "agree do not. The graph is still usable.",
        "create the tensor with a larger maximum, or pass smaller inputs.",
    ),
    Code.GRAPH_ERROR_TENSOR_SPARSITY: (
        "a sparse tensor has more elements than it was created for, or an index out of range.",
        "raise numSpecifiedElements, and check the indices.",
    ),
    Code.GRAPH_ERROR_EARLY_TERMINATION: (
        "not a fault: an op such as Buffer ended the run before every output was produced.",
        "read only the outputs whose isProduced is set.",
    ),
    Code.GRAPH_ERROR_INVALID_CONTEXT: ("the context was freed while the run waited.", "wait for runs before freeing."),
    Code.TENSOR_ERROR_INVALID_HANDLE: (f"the graph or context {_STALE}", _CHECK_CREATION),
    Code.TENSOR_ERROR_DOES_NOT_EXIST: ("no tensor has that id.", "pass the struct that the creation filled in."),
    Code.TENSOR_ERROR_ALREADY_EXISTS: ("the tensor's name is taken.", "give each tensor of a context its own."),
    Code.TENSOR_ERROR_INVALID_TENSOR_PARAM: (
        "a field is unset or at odds with another: a constant without enough data, a size of 0, or a fixed-point "
        "type without a positive scale.",
        "start from QNN_TENSOR_INIT, and set name, type, dataType, rank, dimensions and memType.",
    ),
    Code.TENSOR_ERROR_UNSUPPORTED_TENSOR_PARAM: (
        "the backend lacks this element type, encoding, format or rank.",
        "ask propertyHasCapability, or use a plainer tensor.",
    ),
    Code.TENSOR_ERROR_NAME_HASH_COLLISION: ("two tensors' names give one id.", "rename one of them."),
    Code.TENSOR_ERROR_INCOMPATIBLE_TENSOR_UPDATE: (
        "the update changes more than data and encodings, or the tensor is not UPDATEABLE.",
        "keep its shape and type.",
    ),
    Code.MEM_ERROR_INVALID_ARGUMENT: ("the descriptor is null or incomplete, or its offset is misaligned.", _USE_INIT),
    Code.MEM_ERROR_INVALID_HANDLE: (f"the memory or context {_STALE}", _CHECK_CREATION),
    Code.MEM_ERROR_ALREADY_REGISTERED: ("that buffer is registered at that offset.", "keep and use its first handle."),
    Code.MEM_ERROR_MAPPING: (
        "the file descriptor is closed or is not shared memory, or the DSP's address space is full.",
        "allocate with rpcmem_alloc, and deregister what is no longer used.",
    ),
    Code.MEM_ERROR_INVALID_SHAPE: ("the shape is empty, or larger than the buffer.", "allocate enough for it."),
    Code.MEM_ERROR_UNSUPPORTED_MEMTYPE: ("the backend lacks this kind of memory.", "ask propertyHasCapability."),
    Code.SIGNAL_ERROR_SIGNAL_IN_USE: ("a call is using the signal.", "wait for that call to end."),
    Code.SIGNAL_ERROR_SIGNAL_IDLE: ("no call is using the signal: the run has ended, or not begun.", "ignore it."),
    Code.SIGNAL_ERROR_INVALID_ARGUMENT: ("an argument is null, or the signal is both abort and timeout.", _USE_INIT),
    Code.SIGNAL_ERROR_INVALID_HANDLE: (f"the signal or backend {_STALE}", _CHECK_CREATION),
    Code.SIGNAL_ERROR_TIMEOUT: ("the call did not stop in time.", "wait for it to end."),
    Code.SIGNAL_ERROR_INCOMPATIBLE_SIGNAL_TYPE: ("only an abort signal can be triggered.", "create it with ABORT."),
    Code.ERROR_INVALID_ARGUMENT: ("the place for the message is null.", "pass the address of a pointer."),
    Code.ERROR_INVALID_ERROR_HANDLE: ("the library does not know that error.", "pass the whole 64-bit handle."),
    Code.LOG_ERROR_INITIALIZATION: ("the log cannot start.", "pass a callback of your own."),
    Code.LOG_ERROR_INVALID_ARGUMENT: ("an argument is null, or the level is unknown.", "use a level from 1 to 5."),
    Code.LOG_ERROR_INVALID_HANDLE: (f"the logger {_STALE}", _CHECK_CREATION),
    Code.PROFILE_ERROR_INVALID_HANDLE: (
        f"the profile {_STALE} An event's id ends when its profile is used again.",
        "read the events before the next call that takes the profile.",
    ),
    Code.PROFILE_ERROR_HANDLE_IN_USE: ("a call or a graph is using the profile.", "wait for it, or free the context."),
    Code.PROFILE_ERROR_INCOMPATIBLE_EVENT: ("the event holds more than a number.", "use profileGetExtendedEventData."),
    Code.DEVICE_ERROR_INVALID_HANDLE: (f"the device or logger {_STALE}", _CHECK_CREATION),
    Code.DEVICE_ERROR_INVALID_CONFIG: (
        "the chip is unknown to this SDK, the headers are of another release than the library (the HTP's device "
        "options changed their layout), or, on a device, the DSP's skel library is not found.",
        f"{_MATCH_SDK[:-1]}, and check ADSP_LIBRARY_PATH.",
    ),
    Code.DEVICE_ERROR_HARDWARE_UNAVAILABLE: ("there is no such device, or no emulator for it.", "run `qnnkit doctor`."),
    Code.DEVICE_ERROR_ASSOCIATED_TO_CONTEXT: ("a context is still on the device.", "free the context first."),
    Code.GLOBAL_CONFIG_ERROR_INVALID_CONFIG: ("a global option is unknown or out of range.", _USE_INIT),
    Code.SYSTEM_CONTEXT_ERROR_INVALID_HANDLE: (
        f"the system context {_STALE} Qualcomm's HTP also returns it for a binary that it cannot read.",
        _CHECK_CREATION,
    ),
    Code.SYSTEM_CONTEXT_ERROR_INVALID_ARGUMENT: ("the binary is null or empty.", "check that the file was read."),
    Code.SYSTEM_CONTEXT_ERROR_OPERATION_FAILED: ("the binary cannot be described.", _MATCH_SDK),
    Code.SYSTEM_CONTEXT_ERROR_MALFORMED_BINARY: (
        "the context binary is cut short, altered, or another runtime's.",
        f"copy it again; {_COMPARE}",
    ),
}

_FAMILIES = {
    1: "common", 2: "property", 3: "op package", 4: "backend", 5: "context", 6: "graph", 7: "tensor", 8: "memory",
    9: "signal", 10: "error", 11: "log", 12: "profile", 13: "performance", 14: "device", 15: "global option",
    **dict.fromkeys(range(30, 50), "System library"), 60: "interface",
}  # fmt: skip


@dataclass(frozen=True)
class Explanation:
    """One code. It prints as the number and the name."""

    code: int
    name: str | None
    """QNN's constant, if the code has one."""
    causes: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.code} ({self.name})" if self.name else str(self.code)


def explain(handle: int) -> Explanation:
    """Decode a code, or a whole 64-bit error handle."""
    code = handle & 0xFFFF
    if code == 0:
        return Explanation(0, "QNN_SUCCESS", "the call succeeded.", "nothing.")
    if code in _ADVICE:
        return Explanation(code, f"QNN_{Code(code).name}", *_ADVICE[Code(code)])
    if family := _FAMILIES.get(code // 1000):
        return Explanation(code, None, f"it lies among the {family} codes, but is newer or a backend's own.", _READ_LOG)
    return Explanation(code, None, "it lies in none of QNN's ranges.", "check that the number came from a QNN call.")


def parse_handle(typed: str) -> int:
    """A code as logs print it: in decimal (signed or not), in hex, or by its constant's name."""
    word = typed.strip().strip(".,:;()[]'\"").upper()
    names = {f"QNN_{code.name}": int(code) for code in Code} | {"QNN_SUCCESS": 0}
    handle = names.get(word, names.get(f"QNN_{word}"))
    if number := re.fullmatch(r"(-?[0-9]{1,20})|(?:0X)?([0-9A-F]{1,16})", re.sub(r"[_,]|U?L{0,2}$", "", word)):
        handle = int(number[1]) if number[1] else int(number[2], 16)
    if handle is None or not -(1 << 63) <= handle < 1 << 64:
        remedy = "give a number of at most 64 bits, such as 1002 or 0x3ea."
        remedy = suggest(word, names, "names") if "_" in word else remedy
        raise QnnError(Code.COMMON_ERROR_INVALID_ARGUMENT, f"{typed!r} is not a QNN error code.", remedy=remedy)
    return handle % (1 << 64)
