"""libpq's own calls, below psycopg's. The waiting is done here, since libpq's would hold up Python's other threads."""

import select
from typing import Any

import psycopg
from psycopg.pq import ExecStatus


def drain(wire: Any) -> None:
    """Send what is queued. libpq would keep all that the server is not yet ready for, however much that is."""
    while wire.flush():
        if select.select([wire.socket], [wire.socket], [])[0]:
            wire.consume_input()


def receive(wire: Any) -> None:
    select.select([wire.socket], [], [])
    wire.consume_input()


def next_result(wire: Any) -> Any:
    drain(wire)
    while wire.is_busy():
        receive(wire)
    result = wire.get_result()
    if result and result.status == ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(result)
    return result


def only_result(wire: Any) -> Any:
    result = next_result(wire)
    next_result(wire)
    return result
