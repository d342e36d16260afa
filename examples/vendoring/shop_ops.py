"""The app's own op package."""

from pathlib import Path

import qnnkit


@qnnkit.op("Shop::Cube")
class Cube(qnnkit.OpDef):
    x = qnnkit.Input(qnnkit.FLOATS)
    tiling = qnnkit.Tiling("x")


FUNCTION = qnnkit.CFunction("cube_f16", Path(__file__).with_name("libshop.so"))
PACKAGE = qnnkit.OpPackage(
    "Shop",
    ops=[Cube],
    references=[qnnkit.reference(Cube)(lambda x: x**3)],
    kernels=[qnnkit.Kernel(Cube, FUNCTION, qnnkit.DType.FLOAT16, qnnkit.Cost.FAST)],
    rules=[qnnkit.float16_rule(Cube)],
)


@qnnkit.hookimpl
def qnnkit_op_packages() -> list[qnnkit.OpPackage]:
    return [PACKAGE]
