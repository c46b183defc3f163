from stoker.stores.sql.mysql.store import MysqlStore

__all__ = ["MysqlStore"]
