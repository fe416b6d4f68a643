"""Open a DuckDB file, and translate DuckDB's exceptions and types."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa
from tenacity import RetryError, Retrying, retry_if_exception, stop_after_delay, wait_fixed

from towpath.errors import DISK_FULL, DataError, StalePlanError
from towpath.util import stopping
from towpath.util.lock_waits import reporting_wait
from towpath.values.types import TYPES, decimal, is_native, native

_TYPES = {
    "VARCHAR": TYPES["string"],
    "BIGINT": TYPES["integer"],
    "DOUBLE": TYPES["float"],
    "BOOLEAN": TYPES["boolean"],
    "DATE": TYPES["date"],
    "TIME": TYPES["time"],
    "TIMESTAMP": TYPES["datetime"],
    "TIMESTAMP WITH TIME ZONE": TYPES["timestamp"],
    "JSON": TYPES["json"],
    "BLOB": TYPES["bytes"],
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP_NS": TYPES["datetime"],
    "HUGEINT": decimal(38, 0),
    "UHUGEINT": decimal(38, 0),
}
_opening = threading.Lock()  # DuckDB shares one instance among a process's connections, but not while it closes


def arrow_type(sql_type: str) -> pa.DataType:
    if size := re.fullmatch(r"DECIMAL\((\d+),\s*(\d+)\)", sql_type):
        return decimal(int(size[1]), int(size[2]))
    return _TYPES.get(sql_type) or native("duckdb", sql_type)


def sql_type(type: pa.DataType) -> str:
    if pa.types.is_decimal(type):
        return f"DECIMAL({type.precision},{type.scale})"
    if is_native(type):
        return str(type.type_name) if is_native(type, "duckdb") else "VARCHAR"
    return next(name for name, known in _TYPES.items() if known == type)


@contextmanager
def duckdb_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise DataError(f"{doing} ran out of memory. Raise the DuckDB block's `memory_limit`.", str(error)) from None
    except (duckdb.Error, pa.ArrowException, OSError) as error:  # Arrow relays what fails while it streams
        if isinstance(error, duckdb.TransactionException) and "onflict" in str(error):
            raise StalePlanError(f"{doing} met another writer.", str(error)) from None
        if any(os.strerror(code) in str(error) for code in DISK_FULL):
            raise DataError(f"{doing} failed in DuckDB: its disk is full.", str(error)) from None
        kind = str(error).partition(":")[0] if re.match(r"[A-Za-z ]+ Error:", str(error)) else type(error).__name__
        text = str(error).split("\n\nLINE ")[0]
        if kind in ("Binder Error", "Catalog Error", "Parser Error"):  # about the statement, so it quotes no cell
            raise DataError(f"{doing} failed in DuckDB: {text}") from None
        raise DataError(f"{doing} failed in DuckDB: {kind}.", text) from None


@dataclass(frozen=True)
class DuckDbFile:
    path: Path
    memory_limit: str = "512MB"
    wait_seconds: float = 600

    @classmethod
    def of(cls, block: Any) -> Self:
        return cls(Path(block.path), block.memory_limit, block.wait_seconds)

    @contextmanager
    def connect(self, timezone: str, *, create: bool = True) -> Iterator[Any]:
        """Connect once no other process has the file. Without `create`, a missing file reads as an empty database."""
        path = str(self.path) if create or self.path.exists() else ":memory:"
        with duckdb_errors(f"Opening {self.path}"):
            connection = self._wait_for(path)
        try:
            with duckdb_errors(f"Opening {self.path}"):
                connection.execute("SET autoinstall_known_extensions = false")
                with suppress(duckdb.InvalidInputException):  # A notebook without ipywidgets has no bar to turn off.
                    connection.execute("SET enable_progress_bar = false")
                connection.execute("SET write_buffer_row_group_count = 1")  # compress each as it fills
                connection.execute(f"SET memory_limit = '{self.memory_limit}'; SET TimeZone = '{timezone}'")
            with stopping.cancellable(connection.interrupt):
                yield connection
        finally:
            with _opening:
                connection.close()

    def _wait_for(self, path: str) -> Any:
        message = None

        def is_busy(error: BaseException) -> bool:
            nonlocal message
            if not isinstance(error, duckdb.IOException):
                return False
            holder = re.search(r"held in (.*?\(PID \d+\))", str(error))
            message = f"Waiting for {self.path}, which {holder[1] if holder else 'another process'} has open."
            is_new = self.path.is_file() and self.path.stat().st_size == 0  # another process has just created it
            return is_new or str(error).startswith("IO Error: Could not set lock on file")

        retrying = Retrying(
            stopping.sleep, stop_after_delay(self.wait_seconds), wait_fixed(0.1), retry_if_exception(is_busy)
        )
        try:
            with reporting_wait(lambda: message):
                return retrying(_open, path)
        except RetryError as error:
            raise DataError(
                f"{self.path} was still in use after {self.wait_seconds:g} s. Close the program "
                "that has it open, or raise the block's `wait_seconds`.",
                str(error.last_attempt.exception()),
            ) from None


def _open(path: str) -> Any:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with _opening:
            return duckdb.connect(path)
    except OSError as error:
        raise DataError(f"{path} cannot be created: {error.strerror}.") from None
