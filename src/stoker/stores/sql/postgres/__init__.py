"""PostgreSQL, directly or behind a pooler in transaction mode.

schema.sql      the tables. Beside those of every SQL store, `counts` and `receipts`
functions.sql   exchange, change and trim, each one round trip
counts.sql      reading and folding the counts, and mending them after a change by hand
statements      the other statements, and the generated parts of those files
arrays          batches as parameters
session         one connection
server          connecting, setting up, and what the server's errors mean
store           the contract
counts          tallies from the `counts` table, and keeping it short
vacuum          vacuuming behind a busy worker
listener        wake-ups
callers         a caller's connection, through each driver
within          adding jobs on one
"""

from stoker.stores.sql.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
