"""Finds the loops of a function in its bytecode, which is there even where its source is not."""

import dis
import sys
from dataclasses import dataclass
from types import CodeType

_JUMPS = {*dis.hasjrel, *dis.hasjabs}


@dataclass
class Loop:
    first: int
    last: int
    """The offsets of its first instruction and of its last jump back."""
    heads: set[int]
    """Where a jump back lands. A `while` with a `continue` has two such places."""
    line: int = 0


def loops_of(code: CodeType) -> list[Loop]:
    """Outer loops come before those inside them."""
    instructions = list(dis.get_instructions(code))
    ends: dict[int, int] = {}
    for instruction in instructions:
        # From 3.12, exception handlers lie at the end of the code, and jump back without being loops.
        if instruction.opname in ("PUSH_EXC_INFO", "CLEANUP_THROW") and sys.version_info >= (3, 12):
            break
        jumps_back = instruction.opcode in _JUMPS and instruction.argval <= instruction.offset
        if jumps_back and instruction.opname != "JUMP_BACKWARD_NO_INTERRUPT":  # which is `await` or `yield from`
            ends[instruction.argval] = instruction.offset
    loops: list[Loop] = []
    for head, end in sorted(ends.items()):
        same = next((loop for loop in reversed(loops) if head <= loop.last < end), None)
        if same is None:
            loops.append(Loop(head, end, {head}))
        else:
            same.last = end
            same.heads.add(head)
    for loop in loops:
        lines = (line for start, end, line in code.co_lines() if line and start <= loop.last and end > loop.first)
        loop.line = min(lines, default=code.co_firstlineno)
    return loops


def first_stretch_of_line(code: CodeType, line: int) -> range:
    """The offsets where the line begins. A statement of several lines, or a `with`, comes back to it later."""
    stretch = range(0)
    for start, end, its_line in code.co_lines():
        if its_line == line:
            stretch = range(stretch.start if stretch else start, end)
        elif stretch:
            break
    return stretch
