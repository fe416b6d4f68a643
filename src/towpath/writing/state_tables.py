"""The load state's tables, which live beside the rows in the `_towpath` schema.

Loads only ever insert into it. A table's state starts at its latest load that has `resets` set.
Format 2 has the tables and columns of format 1, with more kinds of rows in `objects`.
"""

import datetime as dt
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from towpath.core import Loaded, LoadState, Outcome, Reject, Session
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


def of_table(session: Session, name: str) -> str:
    """Return the SQL that follows FROM to select the rows of a state table that are about the session's table."""
    return f"{session.state_table(name)} WHERE destination = {session.sql.literal(session.key)}"


def read_latest(session: Session, load_id: str) -> LoadState:
    """Read what the loads say, without a look at the table or its objects."""
    loads: list[Any] = []
    if session.has_state():
        loads = session.query(
            "SELECT version, format, since, alone, fingerprint, load_id, rows_read, rows_written, rows_rejected FROM ("
            "SELECT *, MAX(version) OVER () AS latest, MAX(CASE WHEN resets THEN version ELSE 0 END) OVER () AS since, "
            "MIN(pipeline) OVER () = MAX(pipeline) OVER () AS alone "
            f"FROM {of_table(session, 'loads')}) AS loads "
            f"WHERE version = latest OR load_id = {session.sql.literal(load_id)} ORDER BY version DESC"
        )
    if not loads:
        return LoadState()
    version, format, since, alone, fingerprint, _, _, written, _ = loads[0]
    if format > FORMAT:
        raise DataError(f"{session.key} was last loaded by a newer towpath (record format {format}). Upgrade towpath.")
    own = next((Outcome(session.key, "loaded", *load[6:]) for load in loads if load[5] == load_id), None)
    return LoadState(None, version, since, fingerprint, written, own, has_one_maker=bool(since and alone))


def read_state(session: Session, load_id: str, uris: Collection[str] | None = None, like: str = "") -> LoadState:
    latest = read_latest(session, load_id)
    # After the version, never before: another run's first load in between would pass for a dropped table.
    table = session.describe()
    if not latest.version or table is None:
        return LoadState(table, latest.version)
    wanted = "TRUE"
    if uris is not None and sum(map(len, uris)) < _MOST_NAMED_CHARACTERS:
        wanted = " OR ".join(f"uri LIKE {session.sql.literal(each)}" for each in (f"{COLUMN}%", like) if each)
        wanted += f" OR uri IN ({', '.join(map(session.sql.literal, uris))})" if uris else ""
    mine = f"destination = {session.sql.literal(session.key)} AND version >= {latest.since}"
    found: list[Any] = session.query(
        "SELECT uri, name, size, stamp, digest, version, overwritten, pipeline, age FROM (SELECT *, "
        "ROW_NUMBER() OVER (PARTITION BY uri ORDER BY version DESC, seen_at DESC) AS age, "
        "ROW_NUMBER() OVER (PARTITION BY uri, digest ORDER BY version, seen_at) AS sighting, "
        "MIN(digest) OVER (PARTITION BY uri) <> MAX(digest) OVER (PARTITION BY uri) AS overwritten "
        # Format 1 recorded files of no bytes, which are uploads that have only begun.
        f"FROM {session.state_table('objects')} WHERE {mine} AND (size > 0 OR digest = '') AND ({wanted})) AS objects "
        f"LEFT JOIN (SELECT version, pipeline FROM {session.state_table('loads')} WHERE {mine}) AS loads "
        "USING (version) "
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
    return replace(latest, table=table, objects=objects, history=list(history.values()), feeds=feeds)


def prepare(session: Session) -> None:
    if not session.has_state():
        session.create_state(TABLES)


def begin_at(session: Session, version: int) -> None:
    """Open the transaction, and go on only if the table is still at the version that the plan read."""
    session.set_up(TABLES)
    session.begin()
    session.lock()
    prepare(session)
    session.refuse(
        f"SELECT COUNT(*) FROM {of_table(session, 'loads')} AND version > {version}",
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
    texts = map(session.sql.literal, [session.key, load_id, pipeline, fingerprint])
    session.execute(
        f"INSERT INTO {session.state_table('loads')} (destination, load_id, pipeline, fingerprint, "
        "version, format, resets, rows_read, rows_written, rows_rejected, loaded_at) "
        f"SELECT {', '.join(map(str, [*texts, version, FORMAT, resets, *counts, session.sql.now]))}"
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
        session.write(session.state_table(name), pa.Table.from_pylist(stamped, TABLES[name]))


def forget_before(session: Session, version: int) -> None:
    """Delete what a reset has outdated. The loads themselves stay, as the table's history."""
    for name in ("objects", "rejects"):
        session.query(f"DELETE FROM {of_table(session, name)} AND version < {version}")
