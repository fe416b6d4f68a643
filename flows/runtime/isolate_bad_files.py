"""Loading a table's uploads so that a bad one holds back no other.

They are tried together. If that fails, each is read on its own, which finds most faults. Those that only the table
can show, such as a failed check, are found by halving.
"""

from functools import cache

from towpath.core.store import StoredObject
from towpath.core.summary import Outcome
from towpath.errors import CheckError, DataError, TowpathError, listed
from towpath.flows.runtime.run import Run
from towpath.flows.staging import stage_files
from towpath.formats.parser import Parser
from towpath.sources.files.bundles import Plan
from towpath.tasks.common import with_retries
from towpath.tasks.plan import plan_uploads
from towpath.tasks.publish import published
from towpath.tasks.route_job import RouteJob
from towpath.tasks.screen import screen
from towpath.util.scratch import scratch_folder

MOST_FAILURES_IN_A_ROW = 30  # that point at no file. After them, the fault is taken to be the table's.


def load_what_is_good(job: RouteJob, run: Run) -> dict[str, TowpathError]:
    """The faults of the others, by key."""
    faults: dict[str, TowpathError] = {}
    waiting, failures, table_is_sound = [job], 0, cache(job.table_is_sound)
    while waiting:
        attempt = _Attempt(waiting[-1], screens=waiting.pop() is job)
        try:
            run.note(with_retries(attempt))
            failures = 0
        except TowpathError as error:
            left = attempt.left
            is_of_rows = isinstance(error, CheckError) and table_is_sound()
            failures += not (is_of_rows or any(each.key in str(error) for each in left))
            can_sift = isinstance(error, DataError) and attempt.planned and not run.origin.full_refresh
            if can_sift and attempt.bad:
                waiting += [job.of(left)] if left else []
            elif can_sift and len(left) > 1 and failures < MOST_FAILURES_IN_A_ROW:
                waiting += [job.of(left[len(left) // 2 :]), job.of(left[: len(left) // 2])]
            else:
                keys = [each.key for each in left or attempt.job.objects if each.key not in attempt.bad]
                named = len(keys) == 1 and keys[0] in str(error)
                fault = error if named else type(error)(f"{listed(keys, 3)} not loaded: {error}", error.detail)
                faults |= dict.fromkeys(keys, fault)
        faults |= attempt.bad
        if attempt.planned:
            faults |= attempt.job.planner.faults
    return faults


class _Attempt:
    def __init__(self, job: RouteJob, *, screens: bool) -> None:
        self.job = job
        self.planned: Plan | None = None
        self.bad: dict[str, DataError] = {}
        self._screens = screens

    @property
    def left(self) -> list[StoredObject]:
        """Those that are neither loaded nor known to be bad."""
        return [each for each in (self.planned or self.job).objects if each.key not in self.bad]

    def __call__(self) -> Outcome:
        job = self.job
        with scratch_folder() as folder:
            self.planned = planned = plan_uploads(job, folder)
            if planned.outcome:
                return job.end_early(planned.record, planned.outcome)
            try:
                with job.begin(planned.record, planned.notes) as publication:
                    parser = Parser(job.reading(planned.record), each_file=True)
                    stage_files(job, planned, parser, publication, folder)
                    return published(job, publication)
            except DataError:
                if self._screens and len(planned.objects) > 1:
                    self.bad = screen(job, planned)
                raise
