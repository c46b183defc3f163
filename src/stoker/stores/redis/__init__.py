"""The store for Redis and Valkey. `lua/common.lua` opens with a map of every key."""

from stoker.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
