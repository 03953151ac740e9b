"""The SQLite file: opening it safely, transactions, and what its faults mean.

A step's transaction takes tens of microseconds in WAL mode, less than handing it to a thread, so it runs on the event
loop. Whatever can be slow does not: waiting for another process's lock, checkpoints, and work on whole logs.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import anyio

from mcp_subagents.errors import StoreError
from mcp_subagents.store.migrations import APPLICATION_ID, MIGRATIONS

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_LOCK_SECONDS = 30
_COMMITS_PER_CHECKPOINT = 500
# Steady writes can keep a background checkpoint from ever catching up; at this many pages a commit finishes the job.
_MAX_LOG_PAGES = 16_000
# Most pages are log entries, which are written and not read again.
_CACHED_PAGES = 128


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._opening = anyio.Lock()
        self._commits = 0
        self._checkpoint: threading.Thread | None = None

    async def read(self, work: Work[T]) -> T:
        return await self._patiently(work)

    async def write(self, work: Work[T]) -> T:
        """One transaction. `work` may be run again if another process holds the lock."""
        result = await self._patiently(lambda connection: self._transact(connection, work))
        self._commits += 1
        if self._commits % _COMMITS_PER_CHECKPOINT == 0 and not (self._checkpoint and self._checkpoint.is_alive()):
            self._checkpoint = threading.Thread(target=self._run_checkpoint, daemon=True)
            self._checkpoint.start()
        return result

    async def in_thread(self, work: Work[T], *, write: bool = False) -> T:
        """For work whose size has no small bound."""

        def run() -> T:
            with self._faults(), closing(self._connect(_LOCK_SECONDS)) as connection:
                return self._transact(connection, work) if write else work(connection)

        await self._open()
        return await anyio.to_thread.run_sync(run)

    def close(self) -> None:
        if self._checkpoint:
            self._checkpoint.join()
        if self._connection:
            self._connection.close()
            self._connection = None

    async def _patiently(self, work: Work[T]) -> T:
        connection = self._connection or await self._open()
        pause, waited = 0.001, 0.0
        with self._faults():
            while True:
                try:
                    return work(connection)
                except sqlite3.OperationalError as error:
                    if not _is_busy(error) or waited > _LOCK_SECONDS:
                        raise
                await anyio.sleep(pause)
                pause, waited = min(pause * 2, 0.05), waited + pause

    async def _open(self) -> sqlite3.Connection:
        async with self._opening:
            if self._connection is None:
                with self._faults():
                    self._connection = await anyio.to_thread.run_sync(self._prepare)
        return self._connection

    def _prepare(self) -> sqlite3.Connection:
        from filelock import FileLock

        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Switching to WAL does not wait for other connections, and hosts start two servers at once.
        with FileLock(f"{self.path}.lock", timeout=_LOCK_SECONDS, mode=0o600):
            if not self.path.exists():
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            with closing(self._connect(_LOCK_SECONDS)) as connection:
                if self._version(connection) < len(MIGRATIONS):
                    connection.execute("PRAGMA journal_mode = WAL")
                    self._migrate(connection)
            connection = self._connect(_LOCK_SECONDS)
        connection.execute(f"PRAGMA wal_autocheckpoint = {_MAX_LOG_PAGES}")
        connection.execute("PRAGMA busy_timeout = 0")
        connection.execute(f"PRAGMA cache_size = {_CACHED_PAGES}")
        return connection

    def _connect(self, lock_seconds: float) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=lock_seconds, isolation_level=None, check_same_thread=False)
        try:
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        ours = connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
        if not ours and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise StoreError(f"{self.path} is another program's database. Move it away, or set MCP_SUBAGENTS_HOME.")
        self._refuse_newer(version)
        return version

    def _refuse_newer(self, version: int) -> None:
        if version > len(MIGRATIONS):
            raise StoreError(
                f"The task store {self.path} has the newer format {version}, and this program reads up to "
                f"{len(MIGRATIONS)}. Upgrade mcp-subagents and restart it. The store was not changed."
            )

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for statements in MIGRATIONS[self._version(connection) :]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _transact(self, connection: sqlite3.Connection, work: Work[T]) -> T:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            # A newer server may have migrated the store since this one opened it.
            self._refuse_newer(connection.execute("PRAGMA user_version").fetchone()[0])
            return work(connection)

    def _run_checkpoint(self) -> None:
        # A fault here also fails the next write, which can report it.
        with suppress(sqlite3.Error), closing(self._connect(0)) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            raise StoreError(f"The task store {self.path} {_explain(error)} ({error})") from error


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_busy(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def _explain(error: Exception) -> str:
    if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return (
            "is corrupt, and was left as it is. Move it away to start a new one; `sqlite3 FILE .recover` may rescue "
            "its tasks, and agents' work is still on its `agent/` branches."
        )
    if _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return (
            "cannot be written: its disk is full or failing. Free some space, then try again. An agent's output may "
            "have filled it: look in the folder `worktrees` beside it."
        )
    if _is_busy(error) or isinstance(error, TimeoutError):
        return f"has been locked by another process for {_LOCK_SECONDS} seconds. End that process, then try again."
    return "cannot be used. Check its folder's permissions and free space, or set MCP_SUBAGENTS_HOME."
