"""What the record says of a pipeline's past."""

import datetime as dt
from collections import Counter
from collections.abc import Collection

from towpath.core.database import Session
from towpath.writing.table_writer import Load


def last_loaded(load: Load) -> dt.datetime | None:
    """When the pipeline last loaded any table here.

    If it never has under this name, it is when anything last loaded this table.
    """
    with load.database.session(load.target, writing=False) as session:
        if not session.has_state():
            return None
        if session.dialect in ("postgres", "redshift"):
            session.begin()  # which fixes how a time is spelt
        loads = f"{session.state('loads')} WHERE load_id <> ''"  # one without an id brought no new row
        ours, any_here = (
            f"(SELECT MAX(loaded_at) FROM {loads} AND {column} = {session.literal(value)})"
            for column, value in {"pipeline": load.origin.pipeline, "destination": session.key}.items()
        )
        text = "STRING" if session.dialect == "bigquery" else "VARCHAR"
        ((latest,),) = session.query(f"SELECT CAST(COALESCE({ours}, {any_here}) AS {text})")
    return dt.datetime.fromisoformat(str(latest)) if latest else None


def _loads_into(session: Session, pipeline: str, tables: Collection[str]) -> str:
    """The pipeline's loads that brought rows to the tables that match these LIKE patterns."""
    here = " OR ".join(f"LOWER(destination) LIKE LOWER({session.literal(each)})" for each in tables)
    return f"{session.state('loads')} WHERE pipeline = {session.literal(pipeline)} AND load_id <> '' AND ({here})"


def count_loads(load: Load, tables: Collection[str]) -> int:
    with load.database.session(load.target, writing=False) as session:
        if not session.has_state():
            return 0
        return int(
            str(session.query(f"SELECT COUNT(*) FROM {_loads_into(session, load.origin.pipeline, tables)}")[0][0])
        )


def dates_of_latest(load: Load, tables: Collection[str], count: int) -> set[dt.date]:
    """The dates for which the latest `count` loads have reached every one of the tables."""
    with load.database.session(load.target, writing=False) as session:
        loads = _loads_into(session, load.origin.pipeline, tables)
        latest = session.query(f"SELECT load_id, destination FROM {loads} ORDER BY loaded_at DESC LIMIT {count}")
    reached = {(str(id).partition("/")[0], table) for id, table in latest if "/" in str(id)}
    counts = Counter(date for date, _ in reached)
    return {dt.date.fromisoformat(date) for date, number in counts.items() if number >= len(tables)}


def kept_rejects(load: Load, most: int) -> list[tuple[object, ...]]:
    """The latest first: table, file, line, column, cause and content."""
    with load.database.session(load.target, writing=False) as session:
        if not session.has_state():
            return []
        tables = (
            f"SELECT destination FROM {session.state('loads')} WHERE pipeline = {session.literal(load.origin.pipeline)}"
        )
        return session.query(
            f"SELECT destination, file, line, column_name, cause, content FROM {session.state('rejects')} "
            f"WHERE destination = {session.literal(session.key)} OR destination IN ({tables}) "
            f"ORDER BY seen_at DESC, file, line LIMIT {most}"
        )
