"""What a source's catalog says of the tables and views behind a query, so that a cursor notices when they change."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from towpath.core.identity import digest
from towpath.core.snapshot import Snapshot
from towpath.values.names import fold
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
_VIEW = {
    "mysql": "SELECT view_definition FROM information_schema.views "
    "WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {name}",
    "duckdb": "SELECT sql FROM duckdb_views() "
    "WHERE {schema} IN ('', lower(schema_name), lower(database_name)) AND lower(view_name) = {name}",
}


@dataclass(frozen=True)
class Relations:
    views: list[str] = field(default_factory=list)  # their SQL
    definitions: list[str] = field(default_factory=list)  # of the views and the tables
    partitions: dict[str, str] = field(default_factory=dict)  # a digest of each one's file. They may come and go.

    def read_clock(self, sql: str, dialect: str, cursor: str, is_used: Callable[[str], bool]) -> bool:
        """As `QueryTree.reads_clock`, for the views behind `sql`. Their columns may be used there or by one another."""
        from towpath.sources.query.query_tree import QueryTree  # which imports sqlglot

        def reads_clock(view: str) -> bool:
            words = set(re.findall(r"\w+", fold(" ".join([sql, *(each for each in self.views if each != view)]))))
            return QueryTree(view, dialect, lambda name: name in words or is_used(name)).reads_clock(cursor)

        return any(map(reads_clock, self.views))


def relations_of(snapshot: Snapshot, sql: str, label: str) -> Relations:
    if snapshot.dialect == "postgres":
        return _in_postgres(snapshot, sql, label)
    views = list(_views(snapshot, sql, label, set())) if snapshot.dialect in _VIEW else []
    return Relations(views, views)


def _tables(snapshot: Snapshot, sql: str) -> set[tuple[str, str]]:
    from towpath.sources.query.query_tree import QueryTree  # which imports sqlglot

    return QueryTree(sql, snapshot.dialect).tables


def _in_postgres(snapshot: Snapshot, sql: str, label: str) -> Relations:
    names = (literal(".".join(quoted(part) for part in each if part)) for each in _tables(snapshot, sql))
    found = snapshot.look_up(_POSTGRES.format(", ".join(names)), label)
    partitions = {digest([place])[:12]: digest([file])[:8] for place, file, _ in found if place}
    if len(partitions) > _MOST_PARTITIONS:
        partitions = {}
    definitions = [f"{file} {view}" for place, file, view in found if not (place and partitions)]
    return Relations([view for *_, view in found if view], definitions, partitions)


def _views(snapshot: Snapshot, sql: str, label: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """The definitions of those that the query reads, and of those that they read."""
    tables = _tables(snapshot, sql) - seen
    seen |= tables
    for table in sorted(tables):
        schema, name = (literal(each.replace("\\", "\\\\") if snapshot.dialect == "mysql" else each) for each in table)
        for (definition,) in snapshot.look_up(_VIEW[snapshot.dialect].format(schema=schema, name=name), label):
            if definition:  # MySQL shows none without the SHOW VIEW privilege
                yield definition
                yield from _views(snapshot, definition, label, seen)
