"""SQLite. `schema.sql` has its tables.

store       the operations, and opening the file
session     what runs on one connection, with the SQL in `statements`
callers     the same on a connection of the user's
locks       waiting for the write lock, and forks
wal         when a checkpoint is due
bells       wake-ups
"""

from stoker.stores.sql.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
