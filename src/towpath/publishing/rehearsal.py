"""Trying the permissions that a load needs, without changing the destination."""

import pyarrow as pa

from towpath.databases.base import Database, Target
from towpath.errors import DataError
from towpath.publishing import record as records

_ONE_ROW = pa.table({"n": [1]})


def rehearse(database: Database, target: Target, *, may_create: bool = True) -> None:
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
