from stoker.stores.sql.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
