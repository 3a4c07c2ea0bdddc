"""The PostgreSQL server, and the throwaway databases on it."""

import itertools
import secrets
from typing import Any
from urllib.parse import urlsplit

import psycopg

from benchmarks.jobs import BenchmarkError


class Server:
    def __init__(self, url: str) -> None:
        self.url = url
        self._prefix = f"bench_{secrets.token_hex(4)}_"
        self._numbers = itertools.count()

    def url_of(self, database: str) -> str:
        return urlsplit(self.url)._replace(path=f"/{database}").geturl()

    def connect(self, database: str | None = None) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url_of(database) if database else self.url, autocommit=True)

    def create(self, template: str = "template0") -> str:
        name = f"{self._prefix}{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    def drop(self, name: str) -> None:
        with self.connect() as connection:
            connection.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    def close(self) -> None:
        """Drops by prefix, which also finds a database whose creation was interrupted."""
        with self.connect() as connection:
            left = connection.execute(
                "SELECT datname FROM pg_database WHERE starts_with(datname, %s)", [self._prefix]
            ).fetchall()
        for (name,) in left:
            self.drop(name)


def require_durability(connection: psycopg.Connection[Any]) -> None:
    for setting in ("fsync", "synchronous_commit"):
        if (found := connection.execute(f"SHOW {setting}").fetchall()[0][0]) != "on":
            raise BenchmarkError(f"{setting} is {found} on this server. The benchmarks need it on.")
