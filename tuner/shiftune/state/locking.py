"""The lock that gives a search one driver. It lies with the study, and frees as soon as its holder dies."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy
from filelock import FileLock, Timeout
from sqlalchemy.exc import SQLAlchemyError

from shiftune.system.home import search_folder
from shiftune.system.urls import first_line, without_password
from shiftune_models.errors import InputError, ShiftuneError

CONNECTION = {"connect_timeout": 10, "tcp_user_timeout": 20_000}  # for PostgreSQL
# The server notices within half a minute that a holder's whole machine is gone.
_KEEPALIVE = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
_RETAKE_SECONDS = 30  # Our own broken connection may hold the lock for this long.
_PAUSE_SECONDS = 0.2


class Busy(ShiftuneError):
    def __init__(self, name: str) -> None:
        cure = f"Wait for it, or run: shiftune stop {name}"
        super().__init__(f"The search {name} is running in another process. {cure}")


def study_url(name: str, given: str | None) -> sqlalchemy.URL:
    if given:
        url = sqlalchemy.make_url(given)
        # Before 2.1, SQLAlchemy would look for psycopg2.
        return url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url
    return sqlalchemy.URL.create("sqlite", database=str(search_folder(name) / "study.db"))


def unusable_database(url: sqlalchemy.URL, error: BaseException) -> ShiftuneError:
    shown = without_password(url.render_as_string())
    return ShiftuneError(f"Cannot use the study's database {shown}: {first_line(error.__cause__ or error)}")


class SearchLock:
    def __init__(self, name: str, url: sqlalchemy.URL) -> None:
        self.name, self.url = name, url
        self._connection: sqlalchemy.Connection | None = None
        self._file = FileLock(f"{url.database}.{name}.lock") if url.get_backend_name() == "sqlite" else None

    @contextmanager
    def held(self, wait: float = 2) -> Iterator[None]:
        """Hold the lock. This waits a moment, since `status` takes the lock to see whether it is free."""
        try:
            self._take_within(wait)
        except SQLAlchemyError as error:
            raise unusable_database(self.url, error) from error
        try:
            yield
        finally:
            self._release()

    def is_taken(self) -> bool:
        with suppress(Busy), self.held(wait=0):
            return False
        return True

    def confirm(self) -> None:
        """Take the lock again if the database has restarted, and so forgotten it."""
        if self._file:
            return
        if self._connection is not None:
            with suppress(SQLAlchemyError):
                self._connection.exec_driver_sql("SELECT 1")
                return
            self._release()
        self._take_within(_RETAKE_SECONDS)

    def _take_within(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._take():
            if time.monotonic() >= deadline:
                raise Busy(self.name)
            time.sleep(_PAUSE_SECONDS)

    def _take(self) -> bool:
        if self._file:
            with suppress(Timeout):
                self._file.acquire(timeout=0)
            return self._file.is_locked
        try:
            engine = sqlalchemy.create_engine(
                self.url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT", connect_args=CONNECTION
            )
        except ImportError as error:
            raise InputError(f"A PostgreSQL study needs {error.name}: install shiftune[cluster].") from error
        connection = engine.connect()
        connection.exec_driver_sql(_KEEPALIVE)
        key = int.from_bytes(hashlib.sha256(f"shiftune/{self.name}".encode()).digest()[:7])
        if connection.exec_driver_sql(f"SELECT pg_try_advisory_lock({key})").scalar():
            self._connection = connection
        else:
            connection.close()
        return self._connection is not None

    def _release(self) -> None:
        if self._file:
            self._file.release()
        elif self._connection is not None:
            with suppress(SQLAlchemyError):
                self._connection.close()
            self._connection = None
