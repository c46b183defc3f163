"""How full the write-ahead log is, which SQLite tells only after a checkpoint.

The file is reused from its start, so its size says little. See "The Write-Ahead Log" in sqlite.org/fileformat.html.
"""

import struct

LIMIT = 4 << 20

# The log's page size and salt. A frame is in use if it has the same salt.
_HEADER, _FRAME_HEADER = struct.Struct(">8xI4x8s8x"), struct.Struct(">8x8s8x")


def is_full(database: str) -> bool:
    # Closing a file drops this process's locks on it, but SQLite takes none on the log.
    with open(f"{database}-wal", "rb", buffering=0) as log:
        try:
            page_size, salt = _HEADER.unpack(log.read(_HEADER.size))
            log.seek(_HEADER.size + LIMIT - LIMIT % (_FRAME_HEADER.size + page_size))
            return _FRAME_HEADER.unpack(log.read(_FRAME_HEADER.size)) == (salt,)
        except struct.error:  # the file ends sooner
            return False
