"""An op that lets a C client hold a run at a known step."""

import os

from qnnkit import Input, OpDef, OpPackage, op, reference


@op("Gates::Gate")
class Gate(OpDef):
    """Writes `mark` to the descriptor `entered`; then, if `opened` is not 0, waits for a byte from that one."""

    stateful = True
    x = Input()
    mark: int
    entered: int
    opened: int


@reference(Gate)
def gate(x, *, mark, entered, opened):
    os.write(entered, bytes([mark]))
    if opened:
        os.read(opened, 1)
    return x


GATES = OpPackage("Gates", ops=[Gate], references=[gate])
