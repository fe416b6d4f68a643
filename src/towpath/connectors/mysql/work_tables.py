"""The tables that a load needs only while it runs.

They are ordinary tables, since MySQL cannot read a temporary one twice in a statement, nor publish it by renaming.
Their connection holds a named lock, by which a later load tells them from those that a killed run has left.
"""

import uuid
from contextlib import suppress

from towpath.config.destinations import STATE_SCHEMA
from towpath.core import Session
from towpath.core.session import number
from towpath.errors import DataError

ROW_ID = f"{STATE_SCHEMA}_row"
# Some servers refuse a table that has no primary key, and replicas are slow to delete from one.
PRIMARY_KEY = f"{ROW_ID} bigint NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
_PREFIX = f"{STATE_SCHEMA}_stage_"


def tables_starting(session: Session, schema: str, prefix: str) -> list[str]:
    where = f"table_schema = {session.sql.literal(schema)} AND table_name LIKE '{prefix}%'"
    found = session.query(f"SELECT table_name FROM information_schema.tables WHERE {where}")
    return [name for (name,) in found if name.startswith(prefix)]


class WorkTables:
    def __init__(self, session: Session, schema: str) -> None:
        self._session, self._schema = session, schema
        self._owner = _PREFIX + uuid.uuid4().hex
        self._tables: list[str] = []

    def new_name(self) -> str:
        if not self._tables:
            self._session.query(f"DO GET_LOCK('{self._owner}', 0)")
        self._tables.append(self._session.qualified(self._schema, f"{self._owner}_{len(self._tables)}"))
        return self._tables[-1]

    def drop(self) -> None:
        if self._tables:
            self._session.query(f"DROP TABLE IF EXISTS {', '.join(self._tables)}")

    def drop_leftovers(self) -> None:
        session = self._session
        for name in tables_starting(session, self._schema, _PREFIX):
            if number(session, f"SELECT IS_FREE_LOCK({session.sql.literal(name[: len(self._owner)])})"):
                with suppress(DataError):  # This login may not be allowed to.
                    session.query(f"DROP TABLE IF EXISTS {session.qualified(self._schema, name)}")
