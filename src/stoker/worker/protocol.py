"""What passes between a supervisor and a runner: messages over a socket, and a board in shared memory."""

import mmap
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

import msgspec
from msgspec import Struct

from stoker.engine.moves import Verdict
from stoker.observe.registry import Change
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
        self.cells = (len(memory) - 16) // 9
        view = memoryview(memory)
        self.on_loop = view[:8].cast("q")  # 1 + the cell of the timed coroutine that holds the event loop
        self.pulse = view[8:16].cast("d")  # the monotonic time at which that loop last came round
        self.marks = view[16 : 16 + 8 * self.cells].cast("d")  # the monotonic time of the start, or as above
        self.stop_flags = view[16 + 8 * self.cells :]

    @staticmethod
    def size(cells: int) -> int:
        return 16 + 9 * cells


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
    metrics: list[Change] = []  # since the last report


class RunCheck(_Message):
    """For the process that runs health checks."""

    number: int
    name: str


class Checked(_Message):
    number: int
    result: bytes  # JSON
    metrics: list[Change]


Order = Batch | Cancel | Announce | Recall | Stop | RunCheck
Reply = Ready | StartFailed | Report | Checked

_encode = msgspec.msgpack.Encoder().encode
decode_order = msgspec.msgpack.Decoder(Order).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode


def framed(message: Order | Reply) -> bytes:
    body = _encode(message)
    return HEADER.pack(len(body)) + body


def frames(channel: socket.socket) -> Iterator[bytes]:
    """The bodies of the messages that come, until the socket closes."""
    with suppress(OSError), channel.makefile("rb") as stream:
        while len(header := stream.read(HEADER.size)) == HEADER.size:
            (size,) = HEADER.unpack(header)
            if len(body := stream.read(size)) < size:
                return
            yield body
