"""What the vendor's library needs beyond the plain client."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from qnnkit import Capability, Description, ErrorCode, Node, NodeInfo, OpDef, QnnError, ops
from qnnkit.abi import Provider, new
from qnnkit.abi.client import NULL, C, CData, Dialect, LibraryDriver, backend_provider, read_binary_info, structs
from qnnkit.extend import STANDARD_PACKAGE, Catalog, Executable, GraphOptions, Program, Target
from qnnkit.targets import DEFAULT_CHIP, Chip, find_chip, needs_float16
from qnnkit_qualcomm.integer_checks import IntegerChecks
from qnnkit_qualcomm.known_bugs import known_fault
from qnnkit_qualcomm.legalization import legalize
from qnnkit_qualcomm.locate import find_library, supported
from qnnkit_qualcomm.messages import NO_FLOAT16, NO_SHARED_WEIGHTS, Reason, data_dependent_size, reason_for, refusing
from qnnkit_qualcomm.options import OPTIONS
from qnnkit_qualcomm.packages.calls import KernelCall
from qnnkit_qualcomm.packages.loading import load_adapter
from qnnkit_qualcomm.packages.names import FLIP_SIGN, library_name, packages_in, provider_symbol, vendor_name
from qnnkit_qualcomm.packages.selection import KernelSelector


class HtpDialect(Dialect):
    """The HTP has no scalars, needs an input, and refuses a parameter that has no effect."""

    has_scalars = False
    runs_without_inputs = False

    def unwanted(self, node: Node) -> Collection[str]:
        if isinstance(node, KernelCall):
            return node.NOT_SENT
        if isinstance(node, ops.Resize):
            modes = {ops.InterpolationMode.NEAREST: "nearest_mode", ops.InterpolationMode.CUBIC: "cubic_coeff"}
            return [name for mode, name in modes.items() if mode is not node.interpolation_mode]
        return ["rotary_embedding_dim"] if node.params.get("rotary_embedding_dim") == 0 else []


def _graph_option(option: str, member: str, value: object) -> CData:
    custom = new("QnnHtpGraph_CustomConfig_t")
    custom.option = getattr(C, f"QNN_HTP_GRAPH_CONFIG_OPTION_{option}")
    setattr(custom, member, value)
    return custom


class QualcommDriver(LibraryDriver):
    """On x86 the library emulates the HTP, and prepares context binaries for the real one."""

    name = "qualcomm"
    log = logging.getLogger("qnnkit_qualcomm")
    declared_options = OPTIONS
    dialect = HtpDialect()
    survives_fork = False
    """Those that give the graph in preparation its op packages' kernels."""

    def __init__(self, catalog: Catalog, threads: int | None, provider: Provider | None = None) -> None:
        super().__init__(catalog, threads, supported(provider or backend_provider(find_library())))
        self.capabilities -= {Capability.TENSOR_SUPPORT_SPARSITY}  # It claims that, and finalizes no sparse graph.
        self._registered: set[str] = set()  # Shared with the copies that serve contexts.
        self._fixed_point_reasons: dict[str, tuple[str, Reason]] = {}  # Why a node fell back to floats, by its source.

    @property
    def _chip(self) -> Chip:
        return find_chip((self.target and self.target.soc) or DEFAULT_CHIP)

    def device_config(self, target: Target, keep: structs.Keep) -> CData:
        chip = find_chip(DEFAULT_CHIP if target.soc is None else target.soc)
        custom, entry = new("QnnHtpDevice_CustomConfig_t"), new("QnnDevice_Config_t")
        custom.option, custom.socModel = C.QNN_HTP_DEVICE_CONFIG_OPTION_SOC, chip.model
        entry.option, entry.customConfig = C.QNN_DEVICE_CONFIG_OPTION_CUSTOM, custom
        keep += custom, entry
        return [entry, NULL]

    def context_config(self, keep: structs.Keep) -> CData:
        if not self.option_values["weight_sharing"]:
            return None
        if not (chip := self._chip).shares_weights:
            raise QnnError(
                ErrorCode.BACKEND_ERROR_INVALID_CONFIG,
                f"graphs cannot share weights on {chip.name}, which has Hexagon V{chip.hexagon}.",
                "that needs V73 or later.",
                "leave the option weight_sharing out.",
            )
        custom, entry = new("QnnHtpContext_CustomConfig_t"), new("QnnContext_Config_t")
        custom.option, custom.weightSharingEnabled = C.QNN_HTP_CONTEXT_CONFIG_OPTION_WEIGHT_SHARING_ENABLED, True
        entry.option, entry.customConfig = C.QNN_CONTEXT_CONFIG_OPTION_CUSTOM, custom
        keep += custom, entry
        return [entry, NULL]

    def graph_config(self, options: GraphOptions) -> list[CData]:
        chip, values = self._chip, self.option_values
        vtcm_mb = values["vtcm_mb"] or chip.vtcm_mb  # Left out, the library asks for 4 MB on every chip.
        if chip.vtcm_mb and vtcm_mb > chip.vtcm_mb:
            summary = f"vtcm_mb is {vtcm_mb}, and {chip.name} has {chip.vtcm_mb} MB: it would refuse the binary."
            raise QnnError(ErrorCode.BACKEND_ERROR_INVALID_CONFIG, summary, remedy="leave it out, to use all there is.")
        customs = [*super().graph_config(options), _graph_option("VTCM_SIZE", "vtcmSizeInMB", vtcm_mb)]
        if level := values["optimization_level"]:
            flag = C.QNN_HTP_GRAPH_OPTIMIZATION_TYPE_FINALIZE_OPTIMIZATION_FLAG
            customs.append(_graph_option("OPTIMIZATION", "optimizationOption", (flag, level)))
        if threads := values["hvx_threads"]:
            customs.append(_graph_option("NUM_HVX_THREADS", "numHvxThreads", threads))
        return customs

    def validate(self, node: Node) -> None:
        if isinstance(node, OpDef) and node.package != STANDARD_PACKAGE:
            return  # The package's rules may yet turn it into something that runs.
        with self._chip_selected():
            super().validate(node)

    def refusal(self, node: Node) -> QnnError | None:
        if isinstance(node, KernelCall):
            self._register(node.package)
            return None
        if isinstance(node, OpDef) and node.package != STANDARD_PACKAGE:
            return self._kernel_selector().refusal(node)
        if fault := known_fault(node):
            return self.blame(node, QnnError(ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG, fault))
        if self._chip.float16 is False and needs_float16(node):  # The library lets SM8350 pass.
            return self.blame(node, QnnError(ErrorCode.OP_PACKAGE_ERROR_VALIDATION_FAILURE, "", NO_FLOAT16))
        return super().refusal(node)

    def legalize(self, program: Program) -> Description:
        selector = self._kernel_selector()
        selector.apply_package_rules(program)
        packaged = (node for node in program if isinstance(node, OpDef) and node.package != STANDARD_PACKAGE)
        sources = [node.source for node in packaged if self.catalog.has_package(node.package)]  # Attention has none.
        description = legalize(program, self.catalog, self.refusal, selector.rules())
        calls = [node for node in program if isinstance(node, KernelCall)]
        kernels = {call.source: call.shown.info.kernel for call in calls if call.op_name != FLIP_SIGN}
        libraries = tuple(sorted({library_name(call.package) for call in calls}))
        return replace(description, package_ops=dict.fromkeys(sources, "decomposition") | kernels, libraries=libraries)

    def input_check(self, program: Program) -> IntegerChecks:
        return IntegerChecks(program, self.catalog)

    def prepare(self, program: Program, options: GraphOptions) -> Executable:
        if not options.relaxed_precision:
            raise QnnError(
                ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
                "backend 'qualcomm' cannot run with relaxed_precision=False.",
                "the HTP computes float32 graphs in float16.",
                "leave it out, or use 'htp' or 'cpu' for float32.",
            )
        self._fixed_point_reasons = {}
        if finder := next((node for node in program if node.own_extent is not None), None):
            summary = f"{finder} cannot run on backend '{self.name}'."
            error = QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, summary, *data_dependent_size(finder))
            raise refusing(finder, error)
        with self._chip_selected():
            return super().prepare(program, options)

    def blame(self, node: Node, error: QnnError) -> QnnError:
        blamed, reason = super().blame(node, error), reason_for(node, error, self._chip)
        if any(tensor.quantization for tensor in node.operands) and not isinstance(node, ops.Dequantize):
            self._fixed_point_reasons[node.source] = blamed.summary, reason
        elif NO_FLOAT16 in error.cause and node.source in self._fixed_point_reasons:
            summary, (cause, remedy) = self._fixed_point_reasons[node.source]
            cause += " Nor has the chip float16 to fall back on."
            return refusing(node, QnnError(error.code, summary, cause, remedy))
        return refusing(node, QnnError(error.code, blamed.summary, *reason))

    def describe_node(self, node: Node) -> NodeInfo:
        return node.shown.info if isinstance(node, KernelCall) else super().describe_node(node)

    def save(self, graphs: Mapping[str, Executable]) -> Sequence[bytes | memoryview]:
        with self._chip_selected():
            return super().save(graphs)

    def restore(self, binary: memoryview, target: Target) -> dict[str, Executable]:
        with self.session.alone():
            for package in packages_in(binary):
                self._register(package)
            if target.soc is None and (model := read_binary_info(self.provider.library, binary).soc_model):
                self.move_to(Target(target.device, str(model)))  # The binary's own chip, not the default one.
            try:
                with self._chip_selected():
                    return super().restore(binary, target)
            except QnnError as error:
                if NO_SHARED_WEIGHTS not in error.cause:
                    raise
                raise QnnError(
                    error.code,
                    "this binary's graphs share their weights, and the emulator cannot run such a binary.",
                    "Qualcomm's x86 library has no shared weight buffers; the chip has.",
                    "to run it here, compile a copy with the option weight_sharing=false.",
                ) from None

    def _kernel_selector(self) -> KernelSelector:
        return KernelSelector(self.catalog, prefer_kernels=self.option_values["prefer_kernels"])

    def _register(self, name: str) -> None:
        package = next((loaded for loaded in self.catalog.packages if vendor_name(loaded.name) == name), None)
        if package is None:
            code, summary = ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND, "this binary needs an op package's kernels."
            raise QnnError(code, summary, f"op package '{name}' is not loaded.", f'pass `op_packages=["{name}"]`.')
        if name not in self._registered:
            adapter = str(load_adapter(package))
            self.session.call("backendRegisterOpPackage", self.session.backend, adapter, provider_symbol(name), "CPU")
            self._registered.add(name)

    @contextlib.contextmanager
    def _chip_selected(self) -> Iterator[None]:
        """The library works for the chip of the latest device that anyone in the process created."""
        with self.session.alone():
            keep: structs.Keep = []
            config = self.device_config(self.target or Target(), keep)
            self.session.free(self.session.create("device", self.session.logger, config))
            yield
