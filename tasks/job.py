"""What happens to a run's rows once they are read, with the blocks resolved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

from towpath.blocks import resolve
from towpath.config.destinations import TableOptions, TabOptions
from towpath.config.pipelines import Steps
from towpath.config.templates import filled
from towpath.core.database import Target
from towpath.core.identity import digest
from towpath.core.summary import Outcome
from towpath.errors import DataError, OutdatedRowsError
from towpath.filters.steps import Filters
from towpath.values.names import fold
from towpath.writing.feeds import Feeder, Feeds
from towpath.writing.state_tables import LoadState
from towpath.writing.table_writer import Load
from towpath.writing.writer import Delivery, Publishing, RunInfo


class Adapters:
    """Each block is resolved once in a run, when it is first needed."""

    def __init__(self) -> None:
        self.store = cache(resolve.store)
        self.database = cache(resolve.database)
        self.source = cache(resolve.source)
        self.workbook = cache(resolve.workbook)
        self.secret = cache(resolve.secret)


class Job:
    reads_database = False

    def __init__(
        self, steps: Steps, timezone: str, origin: RunInfo, adapters: Adapters, filling: Mapping[str, str] = {}
    ) -> None:
        self.steps = steps
        self.origin = origin
        self.adapters = adapters
        name = filled(steps.destination.template, origin.date, filling)
        self.target = Target(name, steps.destination, timezone, from_database=self.reads_database)

    def __str__(self) -> str:
        return self.target.name

    @property
    def source_assets(self) -> list[str]:
        return []

    @cached_property
    def filters(self) -> Filters:
        steps = self.steps.filters
        secrets = {step.hash.key: self.adapters.secret(step.hash.key) for step in steps if step.hash}
        return Filters(steps, self.origin.date, self.target.timezone, secrets, self.steps.destination.key)

    @property
    def feeder(self) -> str:
        """What the record calls this job when it says who feeds a column."""
        return self.origin.pipeline

    @property
    def source_name(self) -> list[str]:
        """By which the record still knows the job after it has been renamed."""
        return self.source_assets

    def reading_of(self, name: str) -> tuple[str, list[str]]:
        """The header that one of the source's columns is read from, and the settings that give its values."""
        for column in getattr(self.steps, "columns", None) or ():
            if fold(column.name) == name:
                return fold(column.source or name), [column.timezone] if column.timezone else []
        return name, []

    @contextmanager
    def begin(self, record: LoadState, notes: Sequence[str] = ()) -> Iterator[Publishing]:
        with self._offering_refresh(), self.load.begin(record, self._feeds(record), notes) as publication:
            yield publication

    def end_early(self, record: LoadState, outcome: Outcome) -> Outcome:
        """For a plan that has nothing to load."""
        if outcome.state == "nothing-new":
            with self._offering_refresh():
                self.load.review(self._feeds(record))
        return outcome

    def _feeds(self, record: LoadState) -> Feeds:
        return Feeds(
            Feeder(self.feeder, digest(self.source_name)[:16], self.reading_of), self.target, record, self.filters
        )

    @contextmanager
    def _offering_refresh(self) -> Iterator[None]:
        """Adds --full-refresh to an error's remedies if it would go ahead and remove every old row."""
        try:
            yield
        except OutdatedRowsError as error:
            if self.load.clears:
                raise
            try:
                self.try_refresh()
            except DataError:
                raise error from None
            raise DataError(error.with_refresh) from None

    def try_refresh(self) -> None:
        """Raises DataError if a full refresh would be refused."""

    @cached_property
    def load(self) -> Delivery:
        options, target = self.steps.destination, self.target
        if isinstance(options, TableOptions):
            return Load(target, self.steps.checks, self.origin, self.adapters.database(options.database))
        from towpath.writing.file_sink import FileSink
        from towpath.writing.file_writer import Export

        if isinstance(options, TabOptions):
            sink = self.adapters.workbook(options.workbook).tab(target.name, options.positions, target.timezone)
        else:
            sink = FileSink(self.adapters.store(options.store), target.name, options, target.timezone)
        return Export(target, self.steps.checks, self.origin, sink)
