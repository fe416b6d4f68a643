"""The record of what was loaded, which lives beside the rows in the `_towpath` schema.

Loads only ever insert into it. A table's record starts at its latest load that has `resets` set.
Format 2 has the tables and columns of format 1, with more kinds of rows in `objects`.
"""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from towpath.core.batch import Reject
from towpath.core.database import Session, Table, TableColumn
from towpath.errors import DataError, OvertakenError
from towpath.values.types import TYPES

FORMAT = 2
_MOST_NAMED_CHARACTERS = 250_000  # BigQuery takes a megabyte of SQL
EARLIER_ROWS = "towpath:earlier-rows"  # stands for rows that were in the table before any load of ours
COLUMN = "column:"  # starts the URI of a row that says how pipelines feed one of the table's columns


def _columns(**types: str) -> pa.Schema:
    return pa.schema({"destination": pa.string(), "version": pa.int64()} | {n: TYPES[t] for n, t in types.items()})


TABLES = {
    "objects": _columns(
        uri="string", name="string", size="integer", stamp="string", digest="string", seen_at="timestamp"
    ),
    "rejects": _columns(
        file="string", line="integer", column_name="string", cause="string", content="string", seen_at="timestamp"
    ),
    "loads": _columns(
        format="integer",
        load_id="string",
        pipeline="string",
        resets="boolean",
        fingerprint="string",
        rows_read="integer",
        rows_written="integer",
        rows_rejected="integer",
        loaded_at="timestamp",
    ),
}


@dataclass(frozen=True)
class Loaded:
    """Something that a load took rows from."""

    uri: str
    name: str
    size: int = 0
    stamp: str = ""  # the store's version of it
    digest: str = ""  # of its bytes
    version: int = 0  # of the table, after that load
    overwritten: bool = False  # whether other bytes were loaded from the same place before
    pipeline: str = ""  # that loaded it


@dataclass(frozen=True)
class Counts:
    read: int
    written: int
    rejected: int


@dataclass(frozen=True)
class LoadState:
    table: Table | None = None
    version: int = 0
    fingerprint: str = ""  # of the latest load's inputs
    last_written: int = 0
    objects: Mapping[str, Loaded] = field(default_factory=dict)
    own: Counts | None = None  # if the load that asks has been committed already
    feeds: Mapping[str, str] = field(default_factory=dict)  # JSON, for each folded column name
    has_one_maker: bool = False  # whether one pipeline alone has created or replaced the table, and loaded it since
    holds_nul: bool = True  # whether the database's text can hold the character U+0000
    history: Sequence[Loaded] = ()  # each file with each content that it has had, in the order of loading

    @property
    def open_columns(self) -> list[TableColumn]:
        """Those of the table that a load can fill."""
        return [each for each in self.table.columns if not each.generated] if self.table else []


@dataclass(frozen=True)
class Latest:
    """What the loads say, without a look at the table or its objects."""

    version: int = 0
    since: int = 0  # the version at which the record starts
    fingerprint: str = ""
    written: int = 0
    own: Counts | None = None
    has_one_pipeline: bool = True


def read_latest(session: Session, load_id: str) -> Latest:
    loads: list[Any] = []
    if session.has_state():
        loads = session.query(
            "SELECT version, format, since, alone, fingerprint, load_id, rows_read, rows_written, rows_rejected FROM ("
            "SELECT *, MAX(version) OVER () AS latest, MAX(CASE WHEN resets THEN version ELSE 0 END) OVER () AS since, "
            "MIN(pipeline) OVER () = MAX(pipeline) OVER () AS alone "
            f"FROM {session.state('loads')} WHERE destination = {session.literal(session.key)}) AS loads "
            f"WHERE version = latest OR load_id = {session.literal(load_id)} ORDER BY version DESC"
        )
    if not loads:
        return Latest()
    version, format, since, alone, fingerprint, _, _, written, _ = loads[0]
    if format > FORMAT:
        raise DataError(f"{session.key} was last loaded by a newer towpath (record format {format}). Upgrade towpath.")
    own = next((Counts(*load[6:]) for load in loads if load[5] == load_id), None)
    return Latest(version, since, fingerprint, written, own, alone)


def read_record(session: Session, load_id: str, uris: Collection[str] | None = None, like: str = "") -> LoadState:
    """With `uris`, its objects include those that are among them or match the pattern `like`, and maybe no others."""
    latest = read_latest(session, load_id)
    # After the version, never before: a rival's first load in between would pass for a dropped table.
    table = session.describe()
    holds_nul = session.dialect not in ("postgres", "redshift")
    if not latest.version or table is None:
        return LoadState(table, latest.version, holds_nul=holds_nul)
    wanted = "TRUE"
    if uris is not None and sum(map(len, uris)) < _MOST_NAMED_CHARACTERS:
        wanted = " OR ".join(f"uri LIKE {session.literal(each)}" for each in (f"{COLUMN}%", like) if each)
        wanted += f" OR uri IN ({', '.join(map(session.literal, uris))})" if uris else ""
    mine = f"destination = {session.literal(session.key)} AND version >= {latest.since}"
    found: list[Any] = session.query(
        "SELECT uri, name, size, stamp, digest, version, overwritten, pipeline, age FROM (SELECT *, "
        "ROW_NUMBER() OVER (PARTITION BY uri ORDER BY version DESC, seen_at DESC) AS age, "
        "ROW_NUMBER() OVER (PARTITION BY uri, digest ORDER BY version, seen_at) AS sighting, "
        "MIN(digest) OVER (PARTITION BY uri) <> MAX(digest) OVER (PARTITION BY uri) AS overwritten "
        # Format 1 recorded files of no bytes, which are uploads that have only begun.
        f"FROM {session.state('objects')} WHERE {mine} AND (size > 0 OR digest = '') AND ({wanted})) AS objects "
        f"LEFT JOIN (SELECT version, pipeline FROM {session.state('loads')} WHERE {mine}) AS loads USING (version) "
        "WHERE age = 1 OR (sighting = 1 AND digest <> '') ORDER BY version, seen_at, name"
    )
    objects: dict[str, Loaded] = {}
    history: dict[tuple[str, str, int], Loaded] = {}
    for *row, age in found:
        each = Loaded(*row)
        if age == 1:
            objects[each.uri] = each
        if each.digest:
            history.setdefault((each.uri, each.digest, each.version), each)
    feeds = {uri.removeprefix(COLUMN): objects.pop(uri).stamp for uri in list(objects) if uri.startswith(COLUMN)}
    has_one_maker = bool(latest.since) and latest.has_one_pipeline
    return LoadState(
        table,
        latest.version,
        latest.fingerprint,
        latest.written,
        objects,
        latest.own,
        feeds,
        has_one_maker,
        holds_nul,
        list(history.values()),
    )


def stamps_of(session: Session, uri: str) -> set[str]:
    where = f"destination = {session.literal(session.key)} AND uri = {session.literal(uri)}"
    return {str(stamp) for (stamp,) in session.query(f"SELECT stamp FROM {session.state('objects')} WHERE {where}")}


def unrecorded_rows(session: Session) -> int:
    loads = f"{session.state('loads')} WHERE destination = {session.literal(session.key)}"
    ((surplus,),) = session.query(
        f"SELECT (SELECT COUNT(*) FROM {session.table}) - COALESCE(SUM(rows_written), 0) FROM {loads} "
        f"AND version >= (SELECT COALESCE(MAX(version), 0) FROM {loads} AND resets)"
    )
    return max(int(str(surplus)), 0)


def prepare(session: Session) -> None:
    if not session.has_state():
        session.create_state(TABLES)


def begin_at(session: Session, version: int) -> None:
    """Open the transaction, and go on only if the table is still at the version that the plan read."""
    session.set_up(TABLES)
    session.begin()
    session.lock()
    if session.transactional:  # elsewhere it must be there beforehand
        prepare(session)
    session.refuse(
        f"SELECT COUNT(*) FROM {session.state('loads')} "
        f"WHERE destination = {session.literal(session.key)} AND version > {version}",
        lambda _: OvertakenError(f"Another run loaded {session.key} first."),
    )


def add_load(
    session: Session,
    version: int,
    load_id: str,
    pipeline: str,
    *,
    resets: bool,
    counts: tuple[int | str, int | str, int] = (0, 0, 0),
    fingerprint: str = "",
) -> None:
    """The counts are of rows read, written and rejected. One may be SQL, where only the database knows it."""
    texts = map(session.literal, [session.key, load_id, pipeline, fingerprint])
    session.execute(
        f"INSERT INTO {session.state('loads')} (destination, load_id, pipeline, fingerprint, "
        "version, format, resets, rows_read, rows_written, rows_rejected, loaded_at) "
        f"SELECT {', '.join(map(str, [*texts, version, FORMAT, resets, *counts, session.now]))}"
    )


def add_objects(session: Session, objects: Sequence[Loaded]) -> None:
    _add(session, "objects", [vars(each) for each in objects])


def add_rejects(session: Session, version: int, rejects: Sequence[Reject]) -> None:
    _add(session, "rejects", [asdict(each) | {"version": version, "column_name": each.column} for each in rejects])


def _add(session: Session, name: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        now = dt.datetime.now(dt.UTC)
        # A microsecond apart, which keeps the order of one load's files.
        stamped = [
            row | {"destination": session.key, "seen_at": now - dt.timedelta(microseconds=len(rows) - at)}
            for at, row in enumerate(rows)
        ]
        session.write(session.state(name), pa.Table.from_pylist(stamped, TABLES[name]))


def forget_before(session: Session, version: int) -> None:
    """Housekeeping after a reset. The loads themselves stay, as the table's history."""
    for name in ("objects", "rejects"):
        session.query(
            f"DELETE FROM {session.state(name)} "
            f"WHERE destination = {session.literal(session.key)} AND version < {version}"
        )
