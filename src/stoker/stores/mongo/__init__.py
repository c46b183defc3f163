"""The MongoDB store. `layout` maps its collections."""

from stoker.stores.mongo.store import MongoStore

__all__ = ["MongoStore"]
