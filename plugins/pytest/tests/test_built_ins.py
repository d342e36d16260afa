"""The built-in backends and package pass the kit."""

from qnnkit_pytest import BackendConformance, Example, PackageConformance, real
from qnnkit_relu_fp16.rules import TILE_ELEMENTS


class TestCpu(BackendConformance):
    backend = "cpu"


class TestHtp(BackendConformance):
    backend = "htp"


class TestReluFp16(PackageConformance):
    package = "ReluFp16"
    examples = (Example("ReluFp16::Relu", real(3, TILE_ELEMENTS // 3 + 1)),)
