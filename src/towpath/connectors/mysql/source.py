"""MySQL and MariaDB as sources."""

import datetime as dt
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.converters import encoders

from towpath.connectors.mysql.columns import (
    Guard,
    arrow_type,
    exactly,
    lost_character_guard,
    may_lose_characters,
    quote,
    repeated_hour_guard,
)
from towpath.connectors.mysql.wire import batches
from towpath.connectors.sqlalchemy.url import url_of
from towpath.core.identity import SourceId
from towpath.core.snapshot import Bound, Result, Snapshot, SnapshotOptions
from towpath.core.transactions import open_around
from towpath.errors import ConfigError, DataError, TransientError
from towpath.sources.query.statements import is_ordered_without_limit
from towpath.util import stopping
from towpath.values.sql import literal

_PASSING = {1040, 1053, 1205, 1213, 1317, 1927, 2003, 2006, 2013, 2055}
_ABOUT_THE_STATEMENT = {1044, 1046, 1049, 1052, 1054, 1060, 1064, 1142, 1143, 1146, 1305, 1792}  # these quote no cell
_UNKNOWN_ZONE = 1298
_NO_PRIVILEGE = 1227
_OPEN_TRANSACTIONS = """
SELECT CONCAT(trx_mysql_thread_id, '/', trx_started), trx_rows_modified > 0
FROM information_schema.innodb_trx WHERE trx_mysql_thread_id <> CONNECTION_ID()"""
_CUT_SHORT = {  # warnings, and the setting that each is about
    1260: "max_allowed_packet",  # which limits GROUP_CONCAT on MariaDB
    1301: "max_allowed_packet",
    1931: "max_recursive_iterations",
}
_SETTINGS = (
    "net_write_timeout = 3600",  # it waits on the destination
    "character_set_results = utf8mb4",
    f"sql_select_limit = {2**64 - 1}",
    f"group_concat_max_len = {2**30 - 1}",
)
# A run has its own `timeout`. Each server knows only some of these.
_NO_TIMEOUTS = (
    "max_execution_time = 0",
    "max_statement_time = 0",
    "idle_transaction_timeout = 0",
    "idle_readonly_transaction_timeout = 0",
    "lock_wait_timeout = 31536000",
    "wait_timeout = 2147483",  # the most that every platform takes
)
# Under these modes, MySQL copies a TIMESTAMP into a temporary table by way of local time.
_DATE_MODES = ("NO_ZERO_DATE", "NO_ZERO_IN_DATE", "ALLOW_INVALID_DATES", "TRADITIONAL")
_OPEN, _CLOSE = "/* towpath: begin */", "/* towpath: end */"
_NO_LIMIT = f"LIMIT {2**63 - 1}"


@contextmanager
def _errors(doing: str) -> Iterator[None]:
    try:
        yield
    except pymysql.Error as error:
        code, text = [*error.args, "", ""][:2]
        if (code not in _ABOUT_THE_STATEMENT and "SSL" in str(text)) or code in (1045, 1130, 1698, 3159):
            raise DataError(f"{doing} was refused. Check its block's login and TLS options.", str(text)) from None
        if code in _PASSING or isinstance(error, pymysql.InterfaceError):
            raise TransientError(f"{doing} failed: the connection to MySQL broke (error {code}).", str(text)) from None
        if code in _ABOUT_THE_STATEMENT:
            raise DataError(f"{doing} failed in MySQL: {text}") from None
        raise DataError(f"{doing} failed in MySQL: error {code}.", str(text)) from None


def _server_of(connection: Any) -> object:
    with _errors("Starting to read"), connection.cursor() as cursor:
        cursor.execute("SELECT @@hostname, @@port")
        return cursor.fetchall()


@dataclass(frozen=True)
class MySqlSource:
    parameters: Mapping[str, Any] = field(repr=False)  # PyMySQL's

    @property
    def identity(self) -> SourceId:
        host, port, *rest = given = [self.parameters.get(name) for name in ("host", "port", "database", "unix_socket")]
        return SourceId("mysql", [str(host).lower(), str(port or 3306), *rest], format_1=given)

    def _connect(self) -> Any:
        doing = f"Connecting to MySQL at {self.parameters.get('host', 'its socket')}"
        # Values stay the bytes that the server sent, for Arrow to read a column at a time.
        raw = {"charset": "utf8mb4", "use_unicode": False, "conv": encoders, "cursorclass": pymysql.cursors.SSCursor}
        with _errors(doing):
            try:
                return pymysql.connect(**{"connect_timeout": 30, **self.parameters, **raw})
            except (TypeError, ValueError, OSError) as error:
                raise ConfigError(f"{doing}: its block has an option that cannot be used.", str(error)) from None

    def _kill(self, server: object, thread_id: int) -> None:
        """KILL QUERY would let some queries, such as one in SLEEP(), end as if they had succeeded."""
        with self._connect() as other, other.cursor() as cursor:
            if _server_of(other) == server:  # behind a load balancer, the id could be a stranger's on another server
                cursor.execute(f"KILL CONNECTION {thread_id}")

    @contextmanager
    def snapshot(self, options: SnapshotOptions) -> Iterator[MySqlSnapshot]:
        connection = self._connect()
        try:
            with stopping.cancellable(partial(self._kill, _server_of(connection), connection.thread_id())):
                yield MySqlSnapshot(connection, options)
        finally:
            if unread := connection._result:
                unread.unbuffered_active = False  # or PyMySQL reads the rest of the rows, however many
            with suppress(pymysql.Error):
                connection.close()


class MySqlSnapshot(Snapshot):
    dialect = "mysql"

    def __init__(self, connection: Any, options: SnapshotOptions) -> None:
        super().__init__(options.timezone)
        self._cursor = connection.cursor()
        self._is_mariadb = "MariaDB" in connection.server_version
        self._offset = _fixed_offset(self.timezone)
        self._tables: dict[str, str] = {}  # by the query that reads the whole of each
        with _errors("Starting to read"):
            self._cursor.execute(f"SET {', '.join(_SETTINGS)}")
            for setting in _NO_TIMEOUTS:
                with suppress(pymysql.OperationalError):
                    self._cursor.execute(f"SET {setting}")
            with suppress(pymysql.OperationalError):  # MySQL 8 asks for a privilege
                self._cursor.execute("SET max_error_count = 65535")
            self._modes: list[str] = self._rows("SELECT @@sql_mode")[0][0].split(",")
            if options.lists_transactions:
                self.open_transactions = open_around(self._other_transactions, self._begin)
            else:
                self._begin()

    def _begin(self) -> None:
        self._cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._cursor.execute("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")

    def _other_transactions(self) -> dict[str, bool]:
        """Only a login with the PROCESS privilege is shown any."""
        try:
            return {name: has_written == "1" for name, has_written in self._rows(_OPEN_TRANSACTIONS)}
        except pymysql.Error as error:
            if error.args[0] != _NO_PRIVILEGE:
                raise
            return {}

    def quote(self, name: str) -> str:
        return quote(name)

    def view_definitions(self, schema: str, name: str, label: str) -> list[str]:
        schema, name = (literal(each.replace("\\", "\\\\")) for each in (schema, name))
        where = f"table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {name}"
        found = self.look_up(f"SELECT view_definition FROM information_schema.views WHERE {where}", label)
        return [definition for (definition,) in found if definition]  # It is empty without the SHOW VIEW privilege.

    def table(self, name: str) -> str:
        quoted = super().table(name)
        self._tables[f"SELECT * FROM {quoted}"] = name
        return quoted

    def nested(self, sql: str) -> str:
        """MySQL ignores a subquery's order unless it has a limit. The comments let `read` find the innermost query."""
        is_ordered = "order" in sql.lower() and is_ordered_without_limit(sql, self.dialect)
        return super().nested(f"{_OPEN}{sql}\n{_CLOSE} {_NO_LIMIT if is_ordered else ''}")

    def literal(self, value: Bound) -> str:
        """MySQL compares instants by their local time, so one in a repeated hour is moved to before that hour.

        That is safe for a cursor: an earlier start reads more rows, and an earlier end saves a lower cursor.
        """
        if not (isinstance(value, dt.datetime) and value.tzinfo):
            return super().literal(value)
        instant = value.astimezone(dt.UTC)
        while _is_repeated(instant.astimezone(ZoneInfo(self.timezone))):
            instant -= dt.timedelta(minutes=1)
        return f"CONVERT_TZ('{instant.replace(tzinfo=None)}', '+00:00', @@time_zone)"

    def read(self, sql: str, label: str, as_is: Callable[[str], bool] = lambda _: False) -> Result:
        source = sql.rpartition(_OPEN)[2].partition(f"\n{_CLOSE}")[0]  # without what a cursor has put around it
        with _errors(f"Reading {label}"):
            *schema, table = self._tables.get(source, "").split(".")
            is_table = bool(table) and self._is_base_table(".".join(schema), table)
            offset = "+00:00" if is_table else self._offset  # a table, unlike a view, has no SQL to see the zone
            zone, modes = offset or self.timezone, self._modes
            self._set_session(zone, modes)
            if is_table:
                sql = sql.replace(source, self._with_invisible_columns(source))
            fields = self._fields(sql)
            guards = [lost_character_guard(each.name) for each in fields if may_lose_characters(each)]
            rows = self.nested(sql)
            if not offset and not self._is_mariadb and any(each.type_code == FIELD_TYPE.TIMESTAMP for each in fields):
                # Only a temporary table gives UNIX_TIMESTAMP the stored instant, and a limit makes MySQL use one.
                rows = self.nested(f"SELECT * FROM {rows} {_NO_LIMIT}")
                modes = [each for each in modes if each not in _DATE_MODES]
                computed = self._computed_timestamps(source)
                guards += [repeated_hour_guard(each.name) for each in fields if each.name in computed]
        columns = pa.schema([(each.name, arrow_type(each)) for each in fields])
        selected = [exactly(each, offset) for each in fields]
        if guards:
            cases = (f"WHEN {guard.condition} THEN {number}" for number, guard in enumerate(guards))
            selected.append(f"CASE {' '.join(cases)} END")
        if selected != list(map(quote, columns.names)):
            sql = f"SELECT {', '.join(selected)} FROM {rows}"
        return Result(columns, self._batches(sql, label, guards, zone, modes))

    def look_up(self, sql: str, label: str) -> list[list[str]]:
        """Not by `read`, for which the server would have to know the pipeline's zone."""
        with _errors(f"Reading {label}"):
            return self._rows(sql)

    def _rows(self, sql: str, *values: str) -> list[list[str]]:
        self._cursor.execute(sql, values or None)
        return [[(value or b"").decode(errors="replace") for value in row] for row in self._cursor.fetchall()]

    def _set_session(self, zone: str, modes: Sequence[str]) -> None:
        try:
            self._rows("SET time_zone = %s, sql_mode = %s", zone, ",".join(modes))
        except pymysql.Error as error:
            if error.args[0] != _UNKNOWN_ZONE:
                raise
            raise DataError(
                f"MySQL does not know the zone {self.timezone}. Load its time zone tables, or set `timezone: UTC`."
            ) from None

    def _fields(self, sql: str) -> list[Any]:
        """Describe the query's columns, each with the character set that it is stored in."""
        self._rows("SET character_set_results = NULL")
        self._rows(f"SELECT * FROM {self.nested(sql)} LIMIT 0")
        fields = list(self._cursor._result.fields)
        self._rows("SET character_set_results = utf8mb4")
        return fields

    def _is_base_table(self, schema: str, name: str) -> bool:
        where = "table_schema = %s" if schema else "table_schema = DATABASE()"
        values = [schema, name] if schema else [name]
        kinds = self._rows(
            f"SELECT table_type FROM information_schema.tables WHERE {where} AND table_name = %s", *values
        )
        return bool(kinds) and not any("VIEW" in kind for (kind,) in kinds)

    def _with_invisible_columns(self, sql: str) -> str:
        """`SELECT *` leaves them out. The row id that MySQL adds to a table with no primary key stays out."""
        found = [(row[0], row[-1]) for row in self._rows(sql.replace("SELECT *", "SHOW COLUMNS", 1))]
        names = [name for name, extra in found if (name, extra) != ("my_row_id", "auto_increment INVISIBLE")]
        has_invisible = any("INVISIBLE" in extra for name, extra in found if name in names)
        return sql.replace("*", ", ".join(map(quote, names)), 1) if has_invisible else sql

    def _computed_timestamps(self, sql: str) -> list[str]:
        """Name the query's TIMESTAMP columns that do not come straight from a table."""
        return [
            each.name
            for each in self._fields(sql)
            if each.type_code == FIELD_TYPE.TIMESTAMP
            and not (each.db and self._is_base_table(each.db.decode(), each.org_table))
        ]

    def _batches(
        self, sql: str, label: str, guards: Sequence[Guard], zone: str, modes: Sequence[str]
    ) -> Generator[Sequence[pa.Array]]:
        """With guards, the last column has the number of the first that each row fails."""
        with _errors(f"Reading {label}"):
            self._set_session(zone, modes)
            self._cursor.execute(sql)
            first = 1
            for arrays in batches(self._cursor.connection):
                if guards and (failed := arrays.pop()).null_count < len(failed):
                    row = failed.is_valid().to_pylist().index(True)
                    guard = guards[int(failed[row].as_py())]
                    raise DataError(f"{label}, row {first + row}, column `{guard.column}`: {guard.problem}")
                first += len(arrays[0])
                yield arrays
            for _, code, text in self._rows("SHOW WARNINGS"):
                if setting := _CUT_SHORT.get(int(code)):
                    raise DataError(
                        f"MySQL cut the result of {label} short (warning {code}). Raise `{setting}` on the server.",
                        text,
                    )


def _fixed_offset(timezone: str) -> str | None:
    """The zone's offset, if that has been the same since 1990. Many servers know no zone by name."""
    now = dt.datetime.now(ZoneInfo(timezone))
    offsets = {(now - dt.timedelta(days)).isoformat()[-6:] for days in range(0, (now.year - 1989) * 365, 30)}
    return offsets.pop() if len(offsets) == 1 else None


def _is_repeated(local: dt.datetime) -> bool:
    return local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()


def mysql_parameters(block: Any) -> dict[str, Any]:
    url = url_of(block).set(drivername="mysql+pymysql")
    _, given = url.get_dialect()().create_connect_args(url)
    return {name: _meant(name, value) for name, value in {**given, **(block.connect_args or {})}.items()}


def _meant(name: str, value: Any) -> Any:
    """A blocks file gives every value as text, and to PyMySQL "false" is true."""
    if isinstance(value, dict):
        return {key: _meant(key, each) for key, each in value.items()}
    if not isinstance(value, str) or name in ("user", "password", "database", "host"):
        return value
    return int(value) if value.isdecimal() else {"true": True, "false": False}.get(value.lower(), value)


def from_block(block: Any) -> MySqlSource:
    return MySqlSource(mysql_parameters(block))
