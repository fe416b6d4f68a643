"""A connection on which MySQL changes no value without failing, whatever the server's settings."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import COMMAND

from towpath.connectors.mysql.columns import quote
from towpath.connectors.mysql.login import errors
from towpath.connectors.mysql.rows import insert_values, load_data_text
from towpath.connectors.mysql.zones import UNKNOWN_ZONE
from towpath.errors import DataError, RefusedRowError

_SETTINGS = (
    "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'",
    "time_zone = '+00:00'",
    "lc_messages = 'en_US'",
    "sql_notes = ON",  # Cutting trailing spaces gives only a note.
    "sql_safe_updates = OFF",
    "sql_big_selects = ON",
    "sql_auto_is_null = OFF",
    "foreign_key_checks = ON",
    "unique_checks = ON",
    "autocommit = ON",
    "completion_type = NO_CHAIN",
    "div_precision_increment = 30",
    "max_sort_length = 65536",  # A sort ignores the rest of a text.
    f"sort_buffer_size = {2**25}",
    f"innodb_lock_wait_timeout = {10**8}",
)
_CHANGED_A_VALUE = {1264, 1265, 1292, 1300, 1301, 1366, 1411, 1441, 1525, 1916, 1918, 1977}  # warnings
_UNFIT = "the value does not fit the table's column exactly. Change the column, or convert the value with a filter."
_REFUSALS = {
    1062: "the row repeats a unique key of the table, whose collation may ignore case, accents and trailing spaces. "
    "Remove the row, merge by that key, or give the key a binary collation.",
    1153: "the row is larger than the server's `max_allowed_packet`. Raise that.",
    1364: "the row is new, and lacks a column that the table requires. Load that column, or give it a default.",
    1451: "another table's foreign key refers to the row. Delete the rows that refer to it first.",
    1644: "a trigger on the table refused the row. Mend the row or the trigger.",
    1452: "the row breaks a foreign key of the table. Load the row that it refers to first.",
    **dict.fromkeys([3819, 4025], "the row breaks a CHECK constraint of the table. Mend the row or the constraint."),
    **dict.fromkeys([*_CHANGED_A_VALUE, 1406, 1416, 3140], _UNFIT),
}
_SETUP_FAULTS = {
    1290: "the server's options forbid it, as on a read-only replica. Load into the primary.",
    1665: "the server's `binlog_format` is STATEMENT. Set it to ROW or MIXED.",
    3750: "the server requires a primary key. Create the table yourself, with one.",
    **dict.fromkeys([1117, 1118], "MySQL does not allow that many columns. Load fewer, or declare narrower types."),
}
_NO_DEFAULT = 1364
_LOCAL_FILES_ARE_OFF = (1148, 3948, 4166)
_PACKET_BYTES = 2**16


class LoadConnection:
    def __init__(self, connection: Any, doing: str) -> None:
        self._connection = connection
        self._doing = doing
        self._cursor = connection.cursor()
        self._takes_files = True
        self.is_mariadb = "MariaDB" in connection.server_version
        # This one tells apart any two texts, even by a trailing space.
        self.collation = "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"
        self.query(f"SET NAMES utf8mb4 COLLATE {self.collation}, {', '.join(_SETTINGS)}")
        # At a stricter level, a snapshot from before the table's lock would miss a rival's load.
        self.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        with suppress(DataError):  # It allows more than 196 text columns. MySQL asks for a privilege.
            self.query("SET innodb_strict_mode = OFF")
        if self.is_mariadb:
            # The cache would give `A` the answer for `a`.
            self.query("SET optimizer_switch = 'subquery_cache=off'")
            # A merge needs hash joins where the table has no index.
            self.query(f"SET join_cache_level = 4, join_buffer_size = {2**26}, join_buffer_space_limit = {2**27}")
        ((self._packet_limit, self.folds_names),) = self.query("SELECT @@max_allowed_packet, @@lower_case_table_names")

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement. Where another database would refuse a conversion, MySQL warns, so that fails it too."""
        with errors(self._doing):
            try:
                self._cursor.execute(sql)
            except pymysql.Error as error:
                code, text = error.args[0], str(error.args[-1])
                select = sql.partition(") SELECT ")[2]
                if code == _NO_DEFAULT and select and not self.query(f"SELECT {select} LIMIT 1"):
                    return []  # The server asks for every required column even when there is no row to insert.
                if problem := _REFUSALS.get(code) or _SETUP_FAULTS.get(code):
                    raise DataError(f"{self._doing} failed: {problem.replace('the row', 'a row', 1)}", text) from None
                raise
            rows = list(self._cursor.fetchall())
            for _, code, text in self._connection.show_warnings() if self._cursor.warning_count else ():
                if code in _CHANGED_A_VALUE:
                    raise DataError(f"{self._doing} failed: MySQL could not convert a value (warning {code}).", text)
        return rows

    def set_zone(self, zone: str) -> bool:
        """Set the connection's time zone, and say whether the server knows it."""
        with errors(self._doing):
            try:
                self._cursor.execute("SET time_zone = %s", [zone])
            except pymysql.Error as error:
                if error.args[0] != UNKNOWN_ZONE:
                    raise
                return False
        return True

    def evaluate(self, expression: str, texts: list[str]) -> list[Any]:
        """Return the expression's value for each text, which it calls v."""
        found: list[Any] = []
        with errors(self._doing):
            for at in range(0, len(texts), 1_000):
                given = "JSON_TABLE(%s, '$[*]' COLUMNS (n FOR ORDINALITY, v longtext CHARSET utf8mb4 PATH '$')) AS j"
                sql = f"SELECT {expression} FROM {given} ORDER BY n"
                self._cursor.execute(sql, [json.dumps(texts[at : at + 1_000], ensure_ascii=False)])
                found += [value for (value,) in self._cursor.fetchall()]
        return found

    def write(self, table: str, rows: pa.Table, decoders: Mapping[str, str]) -> None:
        """Append the rows within the open transaction, or raise RefusedRowError for the first that is refused."""
        with errors(self._doing):
            if not (problem := self._try_writing(table, rows, decoders)):
                return
            first = 0
            while len(rows) > 1:  # Most of the server's complaints name no row, so halving finds it.
                half = len(rows) // 2
                if found := self._try_writing(table, rows[:half], decoders):
                    rows, problem = rows[:half], found
                else:
                    rows, first = rows[half:], first + half
        code, text = problem
        named = [name for name in rows.column_names if re.search(rf"[`'.]{re.escape(name)}[`'] at row \d+$", text)]
        remedy = _REFUSALS.get(code, f"MySQL refused the row with error {code}.")
        raise RefusedRowError(first, named[0] if named else None, remedy, text)

    def _try_writing(self, table: str, rows: pa.Table, decoders: Mapping[str, str]) -> tuple[int, str] | None:
        """Write all the rows, or write none and return the server's first complaint."""
        self._cursor.execute("SAVEPOINT towpath_rows")
        try:
            if self._takes_files:
                self._load_data(table, rows, decoders)
            if not self._takes_files:
                self._insert(table, rows, decoders)
        except pymysql.Error as error:
            if error.args[0] not in _REFUSALS and not isinstance(error, _RowWarning):
                raise
            self._cursor.execute("ROLLBACK TO towpath_rows")
            return error.args[0], error.args[1]
        return None

    def _load_data(self, table: str, rows: pa.Table, decoders: Mapping[str, str]) -> None:
        """Answer the server's request for a file with the rows, whatever file it names. PyMySQL would open that."""
        names = rows.column_names
        fields = [f"@v{at}" if name in decoders else quote(name) for at, name in enumerate(names)]
        decoded = [f"{quote(name)} = {decoders[name].format(f'@v{names.index(name)}')}" for name in decoders]
        sql = f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET utf8mb4 ({', '.join(fields)})"
        connection = self._connection
        connection._execute_command(COMMAND.COM_QUERY, f"{sql} SET {', '.join(decoded)}" if decoded else sql)
        try:
            connection._read_packet()
        except pymysql.Error as error:
            if error.args[0] not in _LOCAL_FILES_ARE_OFF:
                raise
            self._takes_files = False
            return
        for piece in load_data_text(rows):
            for at in range(0, len(piece), _PACKET_BYTES):
                connection.write_packet(bytes(piece[at : at + _PACKET_BYTES]))
        connection.write_packet(b"")
        written = connection._read_query_result()
        self._refuse_warnings(connection._result.warning_count or written != len(rows))

    def _insert(self, table: str, rows: pa.Table, decoders: Mapping[str, str]) -> None:
        start = f"INSERT INTO {table} ({', '.join(map(quote, rows.column_names))}) VALUES ".encode()
        for values in insert_values(rows, decoders):
            if len(start) + len(values) + 1 >= self._packet_limit:  # The server would hang up.
                raise _RowWarning(1153, "The statement is larger than max_allowed_packet.")
            self._cursor.execute(start + values)
            self._refuse_warnings(self._cursor.warning_count)

    def _refuse_warnings(self, is_suspect: object) -> None:
        """LOAD DATA LOCAL only warns of a value that it changed, and of a row that it skipped."""
        if is_suspect:
            _, code, text = next(iter(self._connection.show_warnings()), ("", 0, "A row was skipped or changed."))
            raise _RowWarning(code, text)


class _RowWarning(pymysql.Error):
    """The server took the rows, but not as they were sent."""
