"""The conformance kit: derive a test class from one of its two suites, and name what is to be checked.

It imports pytest only when pytest collects it, so that tools can use its examples without.
"""

from qnnkit_pytest.backends import BackendConformance
from qnnkit_pytest.examples import Example, exactly, flags, real, weights, whole
from qnnkit_pytest.packages import PackageConformance

__all__ = ["BackendConformance", "Example", "PackageConformance", "exactly", "flags", "real", "weights", "whole"]
