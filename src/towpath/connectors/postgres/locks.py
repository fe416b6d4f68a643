"""Asking PostgreSQL or Redshift who holds the lock that a statement waits for."""

from typing import Any

import psycopg

# Behind a pooler a client is not told its real process id, so the statement is known by its text as well.
# Those who are ahead in the queue block it too, but the one who is not waiting has the lock.
_POSTGRES = """
SELECT blocker.pid, holder.usename, holder.application_name
FROM pg_catalog.pg_stat_activity AS waiter CROSS JOIN unnest(pg_blocking_pids(waiter.pid)) AS blocker(pid)
LEFT JOIN pg_catalog.pg_stat_activity AS holder ON holder.pid = blocker.pid
WHERE waiter.wait_event_type = 'Lock' AND waiter.datname = current_database()
    AND (waiter.pid = %(pid)s OR (waiter.query <> '' AND starts_with(%(sql)s, waiter.query)))
ORDER BY holder.wait_event_type IS NOT DISTINCT FROM 'Lock' LIMIT 1"""
# Only a superuser is shown other users' transactions.
_REDSHIFT = """
SELECT holder.pid, TRIM(holder.txn_owner), NULL FROM svv_transactions AS waiter LEFT JOIN svv_transactions AS holder
    ON holder.relation = waiter.relation AND holder.granted AND holder.pid <> waiter.pid
WHERE waiter.pid = %(pid)s AND NOT waiter.granted ORDER BY holder.txn_start LIMIT 1"""


def describe_wait(observer: psycopg.Connection[Any], engine: str, pid: int, sql: str) -> str | None:
    """None if the statement waits for no lock. The holder's own statement is left out, since it may quote a cell."""
    found = observer.execute(_POSTGRES if engine == "PostgreSQL" else _REDSHIFT, {"pid": pid, "sql": sql}).fetchone()
    if not found:
        return None
    holder, user, application = found
    if not holder:
        return f"is waiting for a lock in {engine}."
    known = ", ".join(f"{kind} {name}" for kind, name in (("user", user), ("application", application)) if name)
    return f"is waiting for a lock in {engine}, held by process {holder}{f' ({known})' if known else ''}."
