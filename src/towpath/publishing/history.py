"""What the record says of a pipeline's past."""

import datetime as dt

from towpath.publishing.publication import Load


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
