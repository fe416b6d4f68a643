"""Trying the permissions that a load needs, without changing the destination."""

import pyarrow as pa

from towpath.connectors.postgres.triggers import interference
from towpath.core.database import Database, Session, Table, Target
from towpath.errors import DataError
from towpath.values.names import fold
from towpath.writing import state_tables as records

_ONE_ROW = pa.table({"n": [1]})


def check_permissions(database: Database, target: Target, *, may_create: bool = True) -> None:
    """Nothing is committed. Where DDL cannot be rolled back, the record's tables are made and the target is not."""
    with database.session(target, writing=database.dialect != "duckdb") as session:
        if session.transactional:
            session.begin()
        records.prepare(session)
        session.write(session.scratch(_ONE_ROW.schema), _ONE_ROW)
        session.flush()
        table = session.describe()
        if not table and may_create and session.transactional:
            session.create(_ONE_ROW.schema)
        tables = {session.state("loads"): "version"}
        if table:
            tables[session.table] = session.quote(next(each.name for each in table.columns if not each.generated))
        statements = [
            f"INSERT INTO {t} ({c}) {session.overriding} SELECT {c} FROM {t} WHERE FALSE" for t, c in tables.items()
        ]
        if table and target.options.mode == "replace":
            statements.append(f"DELETE FROM {session.table} WHERE FALSE")
        if table and target.options.mode == "merge":
            column = session.quote(
                next((each.name for each in table.columns if not each.has_default), table.columns[0].name)
            )
            statements.append(f"UPDATE {session.table} SET {column} = {column} WHERE FALSE")
        for statement in statements:
            try:
                session.query(statement)
            except DataError as error:
                raise DataError(f"A trial {statement.split()[0]} was refused. {error}", error.detail) from None
        if table and table.has_triggers:
            _try_triggers(session, target, table)


def _try_triggers(session: Session, target: Target, table: Table) -> None:
    """On one row of a PostgreSQL table. A constraint may refuse the trial, which then shows nothing."""
    one = f"(tableoid, ctid) IN (SELECT tableoid, ctid FROM {session.table} LIMIT 1)"
    key = list(map(fold, target.options.key))
    free = [each for each in table.columns if not (each.required or each.generated or fold(each.name) in key)]
    names = [session.quote(each.name) for each in free]
    if target.options.mode == "replace":
        statement, count = f"DELETE FROM {session.table} WHERE {one}", f"SELECT COUNT(*) FROM {session.table}"
        effect = "keeps rows that a load should remove"
    elif target.options.mode == "merge" and names:
        values = f"num_nonnulls({', '.join(names[:100])})"  # the most arguments that a function takes
        one = one.replace(" LIMIT 1", f" WHERE {values} > 0 LIMIT 1")
        statement = f"UPDATE {session.table} SET {', '.join(f'{name} = NULL' for name in names)} WHERE {one}"
        count = f"SELECT SUM(hashtext(CAST(_t AS text))) FROM {session.table} AS _t WHERE {values} > 0"
        effect = "keeps rows from being updated"
    else:
        return
    ((before,),) = session.query(count)
    try:
        session.query(statement)
    except DataError:
        return
    if before and session.query(count) == [(before,)]:
        raise interference(target.name, effect)
