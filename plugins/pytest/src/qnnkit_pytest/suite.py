"""What the two suites share: how cases reach pytest, and how results are compared."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from qnnkit import Array, QnnError

_FLOAT16 = np.finfo(np.float16)


class Suite:
    """A test that takes an argument named in `cases` runs once for each of them."""

    tolerance: ClassVar[float] = 1e-4
    """The error allowed in float32 arithmetic, relative to a value or to its tensor's typical one."""
    known_failures: ClassVar[Mapping[str, str]] = {}
    """A case's name -> why it does not pass yet. One that passes after all fails the suite."""

    def cases(self) -> Mapping[str, Mapping[str, object]]:
        """Argument -> case name -> value."""
        raise NotImplementedError

    def pytest_generate_tests(self, metafunc: Any) -> None:
        """pytest's hook."""
        import pytest

        for argument, cases in self.cases().items():
            if argument in metafunc.fixturenames:
                reasons = self.known_failures
                marks = {name: pytest.mark.xfail(reason=reason, strict=True) for name, reason in reasons.items()}
                params = [pytest.param(value, id=name, marks=marks.get(name, ())) for name, value in cases.items()]
                metafunc.parametrize(argument, params)

    def compare(self, results: Sequence[Array], expected: Sequence[Array], *, roundings: int = 0) -> None:
        """Demand the reference's results, give or take the tolerance and a number of roundings to float16."""
        assert len(results) == len(expected), f"there are {len(results)} outputs, and the reference has {len(expected)}"
        for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            have, want = (f"{each.dtype}{list(each.shape)}" for each in (actual, wanted))
            assert have == want, f"output {number} is {have}, and the reference's is {want}"
            wrong = np.asarray(actual != wanted)
            if wanted.dtype.kind == "f":
                wrong = ~self._close(actual, wanted, roundings + (wanted.dtype == np.float16))
            if wrong.any():
                first = tuple(np.argwhere(wrong)[0].tolist())
                raise AssertionError(
                    f"output {number} is wrong in {wrong.sum()} of {wrong.size} elements: "
                    f"{list(first)} is {actual[first]}, and the reference has {wanted[first]}"
                )

    def _close(self, actual: Array, wanted: Array, roundings: int) -> Array:
        actual, wanted = (np.asarray(each, np.float64) for each in (actual, wanted))
        magnitudes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
        typical = float(np.median(magnitudes)) if magnitudes.size else 1
        relative = self.tolerance + roundings * float(_FLOAT16.eps)
        # One rounding errs in proportion to its own value. Earlier ones, like float32's, can be left by a cancellation.
        absolute = (relative if roundings > 1 else self.tolerance) * max(typical, 0.01)
        close: Array = np.isclose(actual, wanted, relative, absolute, equal_nan=True)
        overflows = (np.abs(wanted) >= _FLOAT16.max) & (actual == np.copysign(np.inf, wanted))
        return close | overflows if roundings else close


@contextlib.contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Put the example that was being checked before a failure's message."""
    try:
        yield
    except (AssertionError, QnnError) as failure:
        raise AssertionError(f"{subject}: {failure}") from failure.__cause__
