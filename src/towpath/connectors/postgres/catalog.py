"""The tables, partitions and views behind a query, from PostgreSQL's catalog."""

from collections.abc import Iterable

from towpath.core import Relations, Snapshot
from towpath.core.identity import digest
from towpath.values.sql import literal, quoted

_MOST_PARTITIONS = 2_000  # that a saved cursor has room for, one by one
# A table gets a new file when it is truncated or rewritten. A partition is known by its place among the others, so
# that one which is swapped for another counts as changed.
_POSTGRES = """
WITH RECURSIVE used(id, place) AS (
    SELECT to_regclass(name)::oid, ''::text COLLATE "C" FROM unnest(ARRAY[{}]::text[]) AS name
    UNION SELECT behind.* FROM used, LATERAL (
        SELECT refobjid, ''::text COLLATE "C" FROM pg_catalog.pg_rewrite AS r
        JOIN pg_catalog.pg_class AS v ON v.oid = ev_class AND relkind = 'v'
        JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_rewrite'::regclass AND objid = r.oid
        WHERE ev_class = id AND refclassid = 'pg_catalog.pg_class'::regclass
        UNION ALL SELECT inhrelid, COALESCE(NULLIF(place, ''), id::text) || ' '
            || COALESCE(pg_get_expr(relpartbound, inhrelid), inhrelid::regclass::text)
        FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class AS p ON p.oid = inhrelid WHERE inhparent = id
    ) AS behind)
SELECT place, CASE relkind WHEN 'v' THEN relname::text WHEN 'r' THEN id || ' ' || relfilenode ELSE id::text END AS file,
    CASE relkind WHEN 'v' THEN pg_get_viewdef(id) END AS view
FROM used JOIN pg_catalog.pg_class ON oid = id"""


def relations_of(snapshot: Snapshot, tables: Iterable[tuple[str, str]], label: str) -> Relations:
    names = (literal(".".join(quoted(part) for part in each if part)) for each in tables)
    found = snapshot.look_up(_POSTGRES.format(", ".join(names)), label)
    partitions = {digest([place])[:12]: digest([file])[:8] for place, file, _ in found if place}
    if len(partitions) > _MOST_PARTITIONS:
        partitions = {}
    definitions = [f"{file} {view}" for place, file, view in found if not (place and partitions)]
    return Relations([view for *_, view in found if view], definitions, partitions)
