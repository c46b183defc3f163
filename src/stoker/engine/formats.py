"""What the engine keeps in a row's opaque fields. All of it is JSON, and part of the stored format."""

import os
import re
import struct
from datetime import datetime
lazy import hashlib
lazy import traceback

import msgspec
from msgspec import UNSET, Struct, UnsetType

from stoker.checks import as_datetime
from stoker.errors import InvalidArguments

MAX_ERRORS = 100
LEASE_HOLDER = "(lease)"  # starts the `worker` of a message that a client has taken
_LONGEST_MESSAGE = 4_000
_LONGEST_TRACEBACK = 32_000
_STAMP_DIGITS = 14
_ID = re.compile(r"[0-9a-f]{26}")
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RUN_MACHINERY = tuple(_OUR_FOLDER + folder for folder in ("worker", "codec"))


class RunError(Struct, frozen=True):
    """Why one run failed."""

    type: str
    message: str
    traceback: str
    at: datetime


def _encoded(value: Struct) -> bytes:
    raw = msgspec.json.encode(value)
    return b"" if raw == b"{}" else raw


class Notes(Struct, omit_defaults=True, gc=False):
    """What has happened to a job so far, and the records that it is tied to."""

    # These last for life.
    errors: tuple[RunError, ...] = ()
    attempts: int = 0  # as the last worker saw it, for those who do not declare the task
    unique: str = ""  # the record of its unique key
    line: str = ""  # the record of its ordered key
    unread: bool = False  # it was sent by name, and no worker has yet applied its task's `unique` and `ordered`
    has_parents: bool = False
    is_awaited: bool = False
    schedule: str = ""

    # These last until it ends.
    cancel: bool = False  # it was cancelled while active, and its worker has yet to stop it
    suspect: bool = False  # it was running in a process that died, so it runs next in isolation
    losses: int = 0  # how many workers were lost while they held it
    turn: int = 0  # its number in its line
    lapses: int = 0  # how often it was too slow to start under a rate

    # These last for one try at running it.
    once: bool = False  # a run may have begun that must never be repeated
    holds: tuple[str, ...] = ()  # the gates that it has passed
    waits: str = ""  # the gate where it is parked, or to which it has been called back
    is_pilot: bool = False  # it is delayed until that gate's rate has room
    stamps: tuple[tuple[str, int], ...] = ()  # the rates that count its start, and until when
    start_by: int = 0  # the last moment at which those rates allow it to start
    lease: int = 0  # when a message's delivery expires, and its secret: see messages.leases.Lease

    doomed: bool = False  # it failed only because a job that it waits for did

    encode = _encoded

    def for_life(self) -> Notes:
        return Notes(
            self.errors, self.attempts, self.unique, self.line, self.unread, self.has_parents, self.is_awaited,
            self.schedule,
        )  # fmt: skip

    def between_runs(self) -> Notes:
        kept = self.for_life()
        kept.suspect, kept.losses, kept.turn, kept.lapses = self.suspect, self.losses, self.turn, self.lapses
        return kept

    @property
    def has_ties(self) -> bool:
        """Whether some record must change when it ends, or is retried."""
        return bool(self.line) or self.has_ties_besides_line

    @property
    def has_ties_besides_line(self) -> bool:
        return bool(self.unique or self.has_parents or self.is_awaited or self.schedule)


class GivenOptions(Struct, omit_defaults=True, frozen=True):
    """The options given at enqueue that a worker needs. It takes the rest from the task's declaration."""

    attempts: int | UnsetType = UNSET
    timeout: float | UnsetType | None = UNSET
    key: str | UnsetType | None = UNSET
    metadata: dict[str, str] = {}
    after: tuple[str, ...] = ()
    if_failed: str = "fail"
    may_repeat: bool = False  # it was exempted from its task's `unique`
    scheduled_for: int = 0  # the tick that made it

    encode = _encoded


_NO_OPTIONS = GivenOptions()
_decode_notes = msgspec.json.Decoder(Notes).decode
_decode_options = msgspec.json.Decoder(GivenOptions).decode


def read_notes(raw: bytes) -> Notes:
    try:
        return _decode_notes(raw) if raw else Notes()
    except ValueError, msgspec.MsgspecError:
        return Notes()


def read_options(raw: bytes) -> GivenOptions:
    try:
        return _decode_options(raw) if raw else _NO_OPTIONS
    except (ValueError, msgspec.MsgspecError) as error:
        raise InvalidArguments(f"The job's stored options cannot be read: {error}.") from None


def _storable(text: str, longest: int) -> str:
    if len(text) > longest:
        text = f"{text[: longest // 2]} [... {len(text) - longest:,} characters cut ...] {text[-longest // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def describe_error(error: BaseException) -> RunError:
    """Its time is filled in when it is stored, by the store's clock."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_RUN_MACHINERY):
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    return RunError(
        _storable(type(error).__name__, _LONGEST_MESSAGE),
        _storable(str(report), _LONGEST_MESSAGE),
        _storable("".join(report.format()), _LONGEST_TRACEBACK),
        as_datetime(0),
    )


def hashed(prefix: str, scope: str, key: str) -> str:
    """The name of the record for a user's key, which may be of any length and hold anything."""
    return prefix + hashlib.blake2b(f"{scope}\t{key}".encode(), digest_size=16).hexdigest()


def message_name(queue: str) -> str:
    """The name of a queue's messages, and of the task that its subscriber is."""
    return f"message:{queue}"


# An id is its job's time of creation in hex, then random digits.


def new_ids(first_stamp: int, count: int) -> list[str]:
    if count == 1:
        return [first_stamp.to_bytes(7).hex() + os.urandom(6).hex()]
    # A byte of every stamp at a time, which takes a third as long as formatting each.
    ids = bytearray(os.urandom(13 * count))
    stamps = struct.pack(f">{count}Q", *range(first_stamp, first_stamp + count))
    for place in range(7):
        ids[place::13] = stamps[place + 1 :: 8]
    return ids.hex(" ", 13).split()


def first_id_at(stamp: int) -> str:
    return f"{stamp:0{_STAMP_DIGITS}x}"


def stamp_of(job_id: str) -> int:
    return int(job_id[:_STAMP_DIGITS], 16)


def is_id(text: object) -> bool:
    return isinstance(text, str) and _ID.fullmatch(text) is not None
