from stoker.stores.sql.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
