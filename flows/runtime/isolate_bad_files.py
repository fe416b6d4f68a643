"""Load a table's uploads so that a bad one holds back no other.

They are tried together. If that fails, each is read on its own, which finds most faults. Those that only the table
can show, such as a failed check, are found by halving.
"""

from contextlib import suppress
from functools import cache, partial

from towpath.core import Outcome
from towpath.errors import CheckError, DataError, TowpathError, listed
from towpath.flows.load_files import load_from
from towpath.flows.runtime.run import Run
from towpath.sources.files.uploads import UploadSource
from towpath.tasks.parse import screen
from towpath.tasks.plan import plan
from towpath.util.retries import with_retries

MOST_FAILURES_IN_A_ROW = 30  # After this many failures that name no file, the table is taken to be at fault.


def load_what_is_good(first: UploadSource, run: Run) -> dict[str, TowpathError]:
    """Load every good file. Return the error of each bad one, by its key."""
    faults: dict[str, TowpathError] = {}
    waiting, failures, table_is_sound = [first], 0, cache(partial(_passes_checks, first))
    while waiting:
        source = waiting.pop()
        attempt = _Attempt(source, screens=source is first)
        try:
            run.note(with_retries(attempt))
            failures = 0
        except TowpathError as error:
            left = [each for each in source.objects if each.key not in attempt.bad]
            is_of_rows = isinstance(error, CheckError) and table_is_sound()
            failures += not (is_of_rows or any(each.key == error.file for each in left))
            can_isolate = isinstance(error, DataError) and attempt.is_planned and not run.info.full_refresh
            if can_isolate and attempt.bad:
                waiting += [source.of(left)] if left else []
            elif can_isolate and len(left) > 1 and failures < MOST_FAILURES_IN_A_ROW:
                waiting += [source.of(left[len(left) // 2 :]), source.of(left[: len(left) // 2])]
            else:
                keys = [each.key for each in left or source.uploads if each.key not in attempt.bad]
                is_named = keys == [error.file]
                fault = error if is_named else type(error)(f"{listed(keys, 3)} not loaded: {error}", error.detail)
                faults |= dict.fromkeys(keys, fault)
        faults |= attempt.bad
        if attempt.is_planned:
            faults |= source.faults
    return faults


def _passes_checks(source: UploadSource) -> bool:
    with suppress(TowpathError):
        return source.table.passes_checks()
    return False


class _Attempt:
    def __init__(self, source: UploadSource, *, screens: bool) -> None:
        self._source, self._screens = source, screens
        self.is_planned = False
        self.bad: dict[str, DataError] = {}

    def __call__(self) -> Outcome:
        planned = plan(self._source)
        self.is_planned = True
        try:
            return load_from(self._source, planned)
        except DataError:
            if self._screens and len(self._source.objects) > 1:
                self.bad = screen(self._source, planned)
            raise
