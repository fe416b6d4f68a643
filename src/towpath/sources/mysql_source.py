"""MySQL and MariaDB as sources."""

import datetime as dt
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.converters import encoders

from towpath.errors import ConfigError, DataError, TransientError
from towpath.identity import SourceId
from towpath.sources.base import Bound, Result, Snapshot, SnapshotOptions
from towpath.sources.mysql_wire import batches
from towpath.sources.statements import is_ordered_without_limit
from towpath.values.types import TYPES, decimal

_BINARY = 63
_PASSING = {1040, 1053, 1205, 1213, 1317, 1927, 2003, 2006, 2013, 2055}
_ABOUT_THE_STATEMENT = {1044, 1046, 1049, 1052, 1054, 1060, 1064, 1142, 1143, 1146, 1305, 1792}  # these quote no cell
_UNKNOWN_ZONE = 1298
_TYPES = {
    **dict.fromkeys([FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG], TYPES["integer"]),
    FIELD_TYPE.LONGLONG: TYPES["integer"],
    FIELD_TYPE.YEAR: TYPES["integer"],
    FIELD_TYPE.FLOAT: pa.float32(),
    FIELD_TYPE.DOUBLE: TYPES["float"],
    FIELD_TYPE.DATE: TYPES["date"],
    FIELD_TYPE.TIME: TYPES["time"],
    FIELD_TYPE.DATETIME: TYPES["datetime"],
    FIELD_TYPE.TIMESTAMP: TYPES["timestamp"],
    FIELD_TYPE.JSON: TYPES["json"],
    FIELD_TYPE.NULL: TYPES["string"],
}


@contextmanager
def _errors(doing: str) -> Iterator[None]:
    try:
        yield
    except pymysql.Error as error:
        code, text = [*error.args, "", ""][:2]
        if "SSL" in str(text) or code in (1045, 1130, 1698, 3159):
            raise DataError(f"{doing} was refused. Check its block's login and TLS options.", str(text)) from None
        if code in _PASSING or isinstance(error, pymysql.InterfaceError):
            raise TransientError(f"{doing} failed: the connection to MySQL broke (error {code}).", str(text)) from None
        if code in _ABOUT_THE_STATEMENT:
            raise DataError(f"{doing} failed in MySQL: {text}") from None
        raise DataError(f"{doing} failed in MySQL: error {code}.", str(text)) from None


@dataclass(frozen=True)
class MySqlSource:
    parameters: Mapping[str, Any] = field(repr=False)  # PyMySQL's

    @property
    def identity(self) -> SourceId:
        host, port, *rest = given = [self.parameters.get(name) for name in ("host", "port", "database", "unix_socket")]
        return SourceId("mysql", [str(host).lower(), str(port or 3306), *rest], format_1=given)

    @contextmanager
    def snapshot(self, options: SnapshotOptions) -> Iterator["MySqlSnapshot"]:
        doing = f"Connecting to MySQL at {self.parameters.get('host', 'its socket')}"
        # Values stay the bytes that the server sent, for Arrow to read a column at a time.
        raw = {"charset": "utf8mb4", "use_unicode": False, "conv": encoders, "cursorclass": pymysql.cursors.SSCursor}
        with _errors(doing):
            try:
                connection: Any = pymysql.connect(**{"connect_timeout": 30, **self.parameters, **raw})
            except (TypeError, ValueError, OSError) as error:
                raise ConfigError(f"{doing}: its block has an option that cannot be used.", str(error)) from None
        try:
            yield MySqlSnapshot(connection, options.timezone)
        finally:
            if unread := connection._result:
                unread.unbuffered_active = False  # or PyMySQL reads the rest of the rows, however many
            with suppress(pymysql.Error):
                connection.close()


class MySqlSnapshot(Snapshot):
    dialect = "mysql"

    def __init__(self, connection: Any, timezone: str) -> None:
        super().__init__(timezone)
        self._cursor = connection.cursor()
        with _errors("Starting to read"):
            self._set_zone()
            self._cursor.execute("SET net_write_timeout = 3600")  # it waits on the destination
            self._cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self._cursor.execute("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")

    def _set_zone(self) -> None:
        """By its offset where that has been the same since 1990, since many servers know no zone by name."""
        now = dt.datetime.now(ZoneInfo(self.timezone))
        offsets = {(now - dt.timedelta(days)).isoformat()[-6:] for days in range(0, (now.year - 1989) * 365, 30)}
        self._offset = offsets.pop() if len(offsets) == 1 else None
        try:
            self._cursor.execute(f"SET time_zone = '{self._offset or self.timezone}'")
        except pymysql.Error as error:
            if error.args[0] != _UNKNOWN_ZONE:
                raise
            raise DataError(
                f"MySQL does not know the zone {self.timezone}. Load its time zone tables, or set `timezone: UTC`."
            ) from None

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def nested(self, sql: str) -> str:
        """MySQL ignores a subquery's order unless it has a limit."""
        is_ordered = "order" in sql.lower() and is_ordered_without_limit(sql, self.dialect)
        return super().nested(f"{sql}\nLIMIT {2**63 - 1}" if is_ordered else sql)

    def literal(self, value: Bound) -> str:
        if isinstance(value, dt.datetime) and value.tzinfo:
            return f"CONVERT_TZ('{value.astimezone(dt.UTC).replace(tzinfo=None)}', '+00:00', @@time_zone)"
        return super().literal(value)

    def _fields(self, sql: str, label: str) -> list[Any]:
        with _errors(f"Reading {label}"):
            self._cursor.execute(f"SELECT * FROM {self.nested(sql)} LIMIT 0")
            self._cursor.fetchall()
        return list(self._cursor._result.fields)

    def read(self, sql: str, label: str, as_is: Callable[[str], bool] = lambda _: False) -> Result:
        fields = self._fields(sql, label)
        columns = pa.schema([(each.name, _type(each)) for each in fields])
        selected = list(map(self._exactly, fields))
        if selected != list(map(self.quote, columns.names)):
            sql = f"SELECT {', '.join(selected)} FROM {self.nested(sql)}"
        return Result(columns, self._batches(sql, label))

    def _exactly(self, field: Any) -> str:
        """As they come, a FLOAT has six digits and a TIMESTAMP no zone."""
        return {
            FIELD_TYPE.FLOAT: "{} + 0e0",
            FIELD_TYPE.BIT: "{} + 0",
            FIELD_TYPE.TIMESTAMP: (
                f"CONCAT({{}}, '{self._offset}')"
                if self._offset
                else "CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({}) SECOND, 'Z')"
            ),
        }.get(field.type_code, "{}").format(self.quote(field.name))

    def _batches(self, sql: str, label: str) -> Generator[Sequence[pa.Array], None, None]:
        with _errors(f"Reading {label}"):
            self._cursor.execute(sql)
            yield from batches(self._cursor.connection)


def _type(field: Any) -> pa.DataType:
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    if field.type_code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        return decimal(max(field.length - bool(field.scale) - (not is_unsigned), field.scale), field.scale)
    if field.type_code == FIELD_TYPE.BIT:
        return TYPES["integer"] if field.length < 64 else decimal(20, 0)
    if field.type_code == FIELD_TYPE.LONGLONG and is_unsigned:
        return decimal(20, 0)
    return _TYPES.get(field.type_code) or TYPES["bytes" if field.charsetnr == _BINARY else "string"]
