"""Connections to SQLite or PostgreSQL. All that differs between the two is here."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import alembic.command
import alembic.config
import alembic.util
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    TextClause,
    bindparam,
    create_engine,
    event,
    exc,
    make_url,
    text,
)

from knowtrace.errors import InputError

T = TypeVar("T")

THREADS = 8  # of a worker, each with at most one connection of either kind
WAIT_SECONDS = 10  # for a lock or a silent network
MIGRATION_LOCK = 0x6B6E6F77


class Unavailable(Exception):
    """The database cannot be reached or written. The work may succeed later."""


def among(statement: str) -> TextClause:
    """A statement whose `:among` takes a list."""
    return text(statement).bindparams(bindparam("among", expanding=True))


def parse_url(place: str) -> URL:
    """A URL, or the path of a SQLite file."""
    advice = "--db takes a file, sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME."
    # Either mistake would put the password into a message, and the second into the name of a new file.
    if re.match(r"[^/]*://[^:]*:.*@.*@", place):
        raise InputError("--db has more than one @. Write one in the password as %40.")
    if re.match(r"(postgres(ql)?(\+\w+)?(:(?!//)|//)|(host|dbname|user|password|port) *=)", place):
        raise InputError(advice)
    try:
        url = make_url(place) if "://" in place else URL.create("sqlite", database=place)
    except (exc.ArgumentError, ValueError):
        raise InputError(advice) from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or not url.database or url.database == ":memory:":
        raise InputError(advice)
    return URL.create("sqlite", database=str(Path(url.database).expanduser().absolute()))


def open_engine(url: URL, durable: bool) -> Engine:
    """A durable engine's commits wait for the disk. The other commits each statement, without waiting."""
    arguments: dict[str, Any]
    if url.get_backend_name() == "sqlite":
        arguments = {"timeout": WAIT_SECONDS}
        waiting = "FULL" if durable else "NORMAL"
        settings = ["PRAGMA foreign_keys=ON", "PRAGMA secure_delete=ON", f"PRAGMA synchronous={waiting}"]
    else:
        usual = {
            "connect_timeout": 3,
            "tcp_user_timeout": WAIT_SECONDS * 1000,
            "keepalives_idle": WAIT_SECONDS,
        }
        arguments = {name: value for name, value in usual.items() if name not in url.query}
        settings = [
            f"SET lock_timeout = '{WAIT_SECONDS}s'",
            "SET default_transaction_isolation = 'read committed'",
            # A machine that vanishes in mid-transaction must not keep its learner locked.
            "SET idle_in_transaction_session_timeout = '60s'",
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
            if durable
            else "SET synchronous_commit = off",
        ]
    engine = create_engine(
        url,
        connect_args=arguments,
        pool_size=THREADS,
        hide_parameters=True,
        isolation_level=None if durable else "AUTOCOMMIT",
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for setting in settings:
            connection.execute(setting)
        connection.commit()

    return engine


class Database:
    """Opening it brings its tables up to this release's."""

    def __init__(self, place: str, create: bool = True) -> None:
        url = parse_url(place)
        self.file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self.name = str(self.file or url.set(drivername="postgresql", query={}))  # without the password
        # SQLite has one writer, and makes the others sleep. A queue within the process is faster.
        self._turn: AbstractContextManager[Any] = threading.Lock() if self.file else nullcontext()
        try:
            self._durable, self._quick = open_engine(url, True), open_engine(url, False)
            if self.file and not self.file.exists():
                if not create:
                    raise InputError(f"There is no database {self.name}. Name one with --db.")
                self.file.touch(0o600)
            self._inode = self.file and self.file.stat().st_ino
            self._migrate()
        except (OSError, exc.DBAPIError, exc.ArgumentError) as error:
            raise InputError(f"Cannot open the database {self.name}: {cause_of(error)}.") from None
        except alembic.util.CommandError:
            raise InputError(
                f"The database {self.name} is from a later release. Upgrade knowtrace."
            ) from None

    def write(self, work: Callable[[Connection], T]) -> T:
        """One transaction, which is on disk when this returns."""
        with self._turn:
            return self._attempt(self._durable, work)

    def write_cache(self, work: Callable[[Connection], T]) -> T:
        """For what can be made again: a crash of the database may lose it."""
        with self._turn:
            return self._attempt(self._quick, work)

    def read(self, work: Callable[[Connection], T]) -> T:
        """Each statement sees the latest commits."""
        return self._attempt(self._quick, work)

    def scrub(self) -> None:
        """Empties SQLite's journal, which still holds deleted rows."""
        if self.file:
            self.write(lambda connection: connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all())

    def close(self) -> None:
        self._durable.dispose()
        self._quick.dispose()

    def _attempt(self, engine: Engine, work: Callable[[Connection], T]) -> T:
        try:
            self._check_file()
            with engine.connect() as connection:
                try:
                    result = work(connection)
                except exc.DBAPIError as error:
                    if not error.connection_invalidated:
                        raise
                    # A pooled connection had outlived a restart of the database.
                    connection.rollback()
                    result = work(connection)
                connection.commit()
        except (OSError, exc.DBAPIError, exc.TimeoutError) as error:
            raise Unavailable(cause_of(error)) from None
        return result

    def _check_file(self) -> None:
        """SQLite would go on writing to a deleted file, or start an empty one."""
        if self.file and self.file.stat().st_ino != self._inode:
            raise Unavailable("another file has taken the place of the database")

    def _migrate(self) -> None:
        """Under a lock, since many workers may start at once."""
        with self._durable.connect() as connection:
            if self.file:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
            config = alembic.config.Config(attributes={"connection": connection})
            config.set_main_option("script_location", "knowtrace.server:migrations")
            alembic.command.upgrade(config, "head")
            connection.commit()


def cause_of(error: Exception) -> str:
    """The first line only: PostgreSQL's details may quote a row."""
    return str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
