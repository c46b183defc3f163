"""Copying all of a namespace out of a store and into another, with the driver alone. A dump is plain JSON."""

import sqlite3
from contextlib import closing
from urllib.parse import unquote, urlsplit

from stoker.stores.rows import DELAYED, MESSAGE_LANE, Row

from .sample import NAMESPACE, sample_app


def _text(value: bytes) -> str:
    return value.decode("latin-1")


def _raw(text: str) -> bytes:
    return text.encode("latin-1")


def _schema(url: str) -> str:
    return sample_app(url).store.schema()


class Sqlite:
    def dump(self, url):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return list(connection.iterdump())

    def load(self, url, statements):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript("\n".join(statements))


class Redis:
    def _client(self, url):
        import redis

        return redis.Redis.from_url(url, protocol=2)

    def dump(self, url):
        reads = {"string": ["GET"], "hash": ["HGETALL"], "set": ["SMEMBERS"], "zset": ["ZRANGE", 0, -1, "WITHSCORES"]}
        commands = []
        with self._client(url) as client:
            keys = [key for key in sorted(client.keys(f"{{{NAMESPACE}}}:*")) if client.ttl(key) < 0]
            kinds = [client.type(key).decode() for key in keys]
            client.response_callbacks.clear()
            for key, kind in zip(keys, kinds, strict=True):
                found = client.execute_command(reads[kind][0], key, *reads[kind][1:])
                values = [found] if kind == "string" else found[::-1] if kind == "zset" else found
                write = {"string": "SET", "hash": "HSET", "set": "SADD", "zset": "ZADD"}[kind]
                commands.append([write, *map(_text, [key, *values])])
        return commands

    def load(self, url, commands):
        with self._client(url) as client:
            for command, *values in commands:
                client.execute_command(command, *map(_raw, values))


class Postgres:
    def dump(self, url):
        import psycopg

        with psycopg.connect(url) as connection:
            listing = "SELECT tablename FROM pg_tables WHERE starts_with(tablename, %s) ORDER BY 1"
            tables = {}
            for (table,) in connection.execute(listing, [f"{NAMESPACE}_"]).fetchall():
                with connection.cursor().copy(f'COPY "{table}" TO STDOUT') as copy:
                    tables[table] = b"".join(copy).decode().splitlines(keepends=True)
            listing = "SELECT sequencename, last_value FROM pg_sequences WHERE starts_with(sequencename, %s)"
            sequences = dict(connection.execute(listing, [f"{NAMESPACE}_"]).fetchall())
        return {"schema": _schema(url).splitlines(), "tables": tables, "sequences": sequences}

    def load(self, url, dump):
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute("\n".join(dump["schema"]))
            connection.execute(f"TRUNCATE {', '.join(dump['tables'])}")
            for table, lines in dump["tables"].items():
                with connection.cursor().copy(f'COPY "{table}" FROM STDIN') as copy:
                    copy.write("".join(lines))
            for sequence, value in dump["sequences"].items():
                connection.execute("SELECT setval(%s, %s)", [sequence, value or 1])


class Mysql:
    def _connect(self, url):
        import pymysql

        parts = urlsplit(url)
        login = {"user": parts.username, "password": unquote(parts.password), "database": parts.path[1:]}
        return pymysql.connect(host=parts.hostname, port=parts.port, autocommit=True, **login)

    def dump(self, url):
        statements = []
        with self._connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(f"SHOW TABLES LIKE '{NAMESPACE}\\_%'")
            for (table,) in cursor.fetchall():
                cursor.execute(f"SHOW CREATE TABLE `{table}`")
                statements.append(cursor.fetchone()[1])
                cursor.execute(f"SHOW COLUMNS FROM `{table}`")
                stored = [f"`{name}`" for name, *_, extra in cursor.fetchall() if not extra.endswith(" GENERATED")]
                cursor.execute(f"SELECT {', '.join(stored)} FROM `{table}`")
                for row in cursor.fetchall():
                    values = [f"x'{v.hex()}'" if isinstance(v, bytes) else connection.escape(v) for v in row]
                    statements.append(f"INSERT INTO `{table}` ({', '.join(stored)}) VALUES ({', '.join(values)})")
        return statements

    def load(self, url, statements):
        with self._connect(url) as connection:
            for statement in statements:
                connection.query(statement)


class Mongo:
    def dump(self, url):
        import pymongo
        from bson import json_util

        with pymongo.MongoClient(url) as client:
            database = client.get_default_database()
            names = sorted(name for name in database.list_collection_names() if name.startswith(f"{NAMESPACE}_"))
            return {
                name: {
                    part: [json_util.dumps(each, json_options=json_util.CANONICAL_JSON_OPTIONS) for each in found]
                    for part, found in {
                        "options": [database[name].options()],
                        "indexes": database[name].list_indexes(),
                        "documents": database[name].find(),
                    }.items()
                }
                for name in names
            }

    def load(self, url, dump):
        import pymongo
        from bson import json_util

        with pymongo.MongoClient(url) as client:
            database = client.get_default_database()
            for name, parts in dump.items():
                (options,), indexes, documents = ([json_util.loads(each) for each in part] for part in parts.values())
                database.command("create", name, **options)
                if indexes := [index for index in indexes if index["name"] != "_id_"]:
                    database.command("createIndexes", name, indexes=indexes)
                if documents:
                    database[name].insert_many(documents)


DUMPERS = {"sqlite": Sqlite(), "redis": Redis(), "postgres": Postgres(), "mysql": Mysql(), "mongo": Mongo()}


def published_rows():
    """Pub/Sub stores nothing but messages, so its sample is these rows as messages."""
    job_id, at = "0" * 26, 1_800_000_000_000_000
    return [
        Row(job_id, "q", "plain", b'{"name":"job"}', options=b'{"attempts":7}', run_at=at),
        Row(
            job_id, "q", "plain", b"{}", run_at=at, status=DELAYED, attempt=2, notes=b'{"schedule":"%b"}' % (b"s" * 999)
        ),
        Row(job_id, "q", "message:q", b'{"data":[1]}', run_at=at, lane=MESSAGE_LANE),
    ]
