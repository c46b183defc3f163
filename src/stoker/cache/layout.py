"""The cache's records in a store. Every key starts with "cache:", so nothing else can be touched.

cache:entry:KEY   msgpack of the Entry, and of the whole key where KEY had to be shortened
cache:room        msgpack of the Ledger in room.py
cache:ping        written by `ping`, already expired

An entry that holds a lease expires at an odd microsecond and any other at an even one, so a listing
tells them apart without reading them.
"""

import re
from collections.abc import Iterator
lazy import hashlib

import msgspec

from stoker.cache.keys import LONGEST_KEY
from stoker.cache.shelf import OVERHEAD, Entry
from stoker.stores.contract import Store
from stoker.stores.rows import Listed

ENTRIES = "cache:entry:"
ROOM = "cache:room"
PING = "cache:ping"

_PAGE = 1000
_FRAME = 24  # bytes of msgpack around a value
MOST_BESIDE_VALUE = 2 * _FRAME + 4 * LONGEST_KEY  # in a record: a lease, and a whole key
_LONGEST = 400  # bytes of an escaped key, as every store must index it
_SHORTENED = "%~"  # no escape reads like this
_UNFIT = re.compile("[%\x00-\x1f\x7f-\x9f\ud800-\udfff\U0010ffff]")
_ESCAPE = re.compile("%([0-9a-f]+);")

_encode = msgspec.msgpack.Encoder().encode
_decode_whole = msgspec.msgpack.Decoder(tuple[msgspec.Raw, int, bytes, bytes]).decode
unpack = msgspec.msgpack.Decoder(Entry).decode  # passes over the key at the end


def _escaped(key: str) -> bytes:
    return _UNFIT.sub(lambda found: f"%{ord(found[0]):x};", key).encode()


def record_prefix(start: str) -> str:
    """What the records of all keys that start with this text start with."""
    return ENTRIES + _escaped(start)[:_LONGEST].decode(errors="ignore")


def record_key(key: str) -> str:
    if len(key) <= _LONGEST // 4 and "%" not in key and key.isprintable():
        return ENTRIES + key
    escaped = _escaped(key)
    if len(escaped) <= _LONGEST:
        return ENTRIES + escaped.decode()
    return record_prefix(key) + _SHORTENED + hashlib.blake2b(escaped, digest_size=16).hexdigest()


def is_shortened(record: str) -> bool:
    return _SHORTENED in record


def key_of(record: str) -> str:
    """Of a record that is not shortened."""
    key = record.removeprefix(ENTRIES)
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), key) if "%" in key else key


def key_within(packed: bytes) -> str:
    """Of a record that is shortened."""
    return _decode_whole(packed)[3].decode(errors="surrogatepass")


def pack(key: str, record: str, entry: Entry) -> bytes:
    whole_key = key.encode(errors="surrogatepass") if is_shortened(record) else b""
    return _encode((entry.value, entry.expires_at, entry.lease, whole_key))


def packed_size(key: str, record: str, entry: Entry) -> int:
    """At most."""
    return _FRAME + len(entry.value or b"") + (4 * len(key) if is_shortened(record) else 0)


def expiry(entry: Entry, until: int) -> int:
    return until | 1 if entry.lease else until & ~1


def is_value(listed: Listed, now: int) -> bool:
    return listed.expires_at > now and not listed.expires_at & 1


def weight(record: str, size: int) -> int:
    return OVERHEAD + len(record.encode()) + size


def pages(store: Store, prefix: str = ENTRIES) -> Iterator[list[Listed]]:
    after = ""
    while page := store.listing(prefix, after, _PAGE):
        yield page
        if len(page) < _PAGE:
            return
        after = page[-1].key
