"""What passes between a supervisor and a runner: messages over a socket, and a board in shared memory."""

from __future__ import annotations

import mmap
import struct
from typing import Final

import msgspec
from msgspec import Struct

from stoker.engine.moves import Verdict
from stoker.stores.rows import Row

HEADER = struct.Struct("<Q")

UNTOUCHED: Final = 0.0
ENDED: Final = -1.0
PASSED_OVER: Final = -2.0


class Board:
    """One cell for each job that a runner has been sent. It stays readable when the runner is stuck or dead.

    A runner writes the time into a job's mark first, and only then checks that the job may still start.
    So once that deadline is past, a job whose mark is untouched will never start, and the supervisor
    can take it back with no lock and no reply.
    """

    def __init__(self, memory: mmap.mmap | bytearray) -> None:
        self.cells = (len(memory) - 8) // 9
        view = memoryview(memory)
        self.on_loop = view[:8].cast("q")  # 1 + the cell of the timed coroutine that holds the event loop
        self.marks = view[8 : 8 + 8 * self.cells].cast("d")  # the monotonic time of the start, or as above
        self.stop_flags = view[8 + 8 * self.cells :]

    @staticmethod
    def size(cells: int) -> int:
        return 8 + 9 * cells


class _Message(Struct, array_like=True, tag=True, gc=False):
    pass


class Batch(_Message):
    """Jobs to start by a monotonic time, running at most `slots` at once."""

    slots: int
    start_by: float = 0
    cells: list[int] = []
    rows: list[Row] = []
    timeouts: list[float] = []


class Cancel(_Message):
    """The stop flag of this cell has been set."""

    cell: int


class Announce(_Message):
    """Events whose outcomes have been stored."""

    events: list[tuple[str, Row]]


class Recall(_Message):
    """Start nothing more."""


class Stop(_Message):
    """Cancel the coroutines that are left, end the lifespan, and exit."""


class Ready(_Message):
    pass


class StartFailed(_Message):
    reason: str


DONE: Final = 0
JUDGED: Final = 1
SKIPPED: Final = 2
STOPPED: Final = 3
CROWDED_OUT: Final = 4  # its timeout passed while another job held the event loop


class Outcome(Struct, array_like=True, gc=False):
    cell: int
    kind: int
    began: float = 0
    ended: float = 0
    result: bytes = b""
    verdict: Verdict | None = None


class Report(_Message):
    """Every job that was sent has exactly one outcome, and its cell is in use until then."""

    outcomes: list[Outcome]
    progress: list[tuple[str, int]]  # by job id
    overdue: list[int]  # the cells of coroutines that have been cancelled for their timeout


Order = Batch | Cancel | Announce | Recall | Stop
Reply = Ready | StartFailed | Report

_encode = msgspec.msgpack.Encoder().encode
decode_order = msgspec.msgpack.Decoder(Order).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode


def framed(message: Order | Reply) -> bytes:
    body = _encode(message)
    return HEADER.pack(len(body)) + body
