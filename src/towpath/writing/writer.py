"""What is the same whether rows are bound for a table, a file or a tab."""

import datetime as dt
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from towpath.config.destinations import Checks
from towpath.core.batch import Batch, Reject
from towpath.core.database import Target
from towpath.core.summary import Outcome
from towpath.errors import CheckError, DataError, RefusedRowError, counted, listed
from towpath.writing.checks import ShrinkLimit
from towpath.writing.feeds import Feeds
from towpath.writing.query_merge import QueryMerge
from towpath.writing.state_tables import Counts, Loaded, LoadState


@dataclass(frozen=True)
class RunInfo:
    """The run that loads."""

    pipeline: str
    run_id: str
    date: dt.date
    full_refresh: bool = False
    batch: str = ""  # tells apart a run's several loads of one table
    is_scheduled: bool = False
    attempt: int = 0  # rises when Prefect starts the run again

    def load_id(self, table: str) -> str:
        """The same in every attempt."""
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"towpath:{self.run_id}/{table}/{self.date}{self.batch}"))


@dataclass(frozen=True)
class Delivery(ABC):
    """What is to be loaded where, by which run."""

    target: Target
    checks: Checks
    origin: RunInfo

    @property
    def id(self) -> str:
        """The same throughout one attempt, so that it knows its own commit if the reply is lost."""
        return f"{self.origin.date}/{self.origin.load_id(self.target.name)}/{self.origin.attempt}"

    @property
    def resets(self) -> bool:
        """Whether every old row goes. A full refresh with `replace_where` stays within its condition."""
        options = self.target.destination
        return options.replaces_all or (self.origin.full_refresh and not options.replace_where)

    @property
    def clears(self) -> bool:
        return self.resets or self.target.destination.mode == "replace"

    @property
    def shrink_limit(self) -> ShrinkLimit | None:
        return ShrinkLimit.of(self.checks, self.target.destination, full_refresh=self.origin.full_refresh)

    def outcome(self, counts: Counts | None = None, notes: Sequence[str] = ()) -> Outcome:
        if counts is None:
            return Outcome(self.target.name, "nothing-new", notes=tuple(notes))
        numbers = counts.read, counts.written, counts.rejected
        return Outcome(self.target.name, "loaded", *numbers, tuple(notes), self.origin.date)

    @abstractmethod
    def read_record(self, uris: Collection[str] | None = None, like: str = "") -> LoadState: ...

    def restamp(self, objects: Sequence[Loaded]) -> None:  # noqa: B027
        """Note that objects were rewritten with the same bytes, so that no later plan downloads them to find out."""

    def was_made_in_an_earlier_attempt(self) -> bool:
        return False

    def rows_from_elsewhere(self) -> int:
        """How many more rows there are than the loads on record wrote."""
        return 0

    def review(self, feeds: Feeds) -> None:  # noqa: B027
        """For a run with nothing to load, which must not succeed either while masked values remain."""

    @abstractmethod
    def begin(self, record: LoadState, feeds: Feeds, notes: Sequence[str] = ()) -> "Publishing": ...


class Publishing(ExitStack):
    """One try at a delivery, from its first part to its commit. Leaving it without `publish` undoes everything."""

    def __init__(self, load: Delivery, notes: Sequence[str]) -> None:
        super().__init__()
        self.load = load
        self.read = 0
        self.sources: list[Loaded] = []  # to be recorded with the rows
        self.query_merge: QueryMerge | None = None
        self._given_notes = dict.fromkeys(notes)
        self._rows = 0
        self._rejects: list[Reject] = []
        self._ignored: dict[str, None] = {}

    def stage(self, part: Batch) -> None:
        self.read += part.read
        self._rejects += part.rejects
        self._ignored |= dict.fromkeys(part.ignored)
        self._given_notes |= dict.fromkeys(part.notes)
        if part.rows.num_columns:
            try:
                self._stage_rows(part)
            except RefusedRowError as error:
                raise DataError(f"{part.place(error.row)}{error}", error.detail) from None
            self._rows += len(part.rows)

    @property
    def alters_table(self) -> bool:
        """Whether publishing must wait for every reader of the table to finish."""
        return False

    @abstractmethod
    def _stage_rows(self, part: Batch) -> None: ...

    @abstractmethod
    def publish(self, fingerprint: str = "") -> Outcome:
        """Raises StalePlanError if a rival was first, and TransientError if the commit's fate is unknown."""

    def _refuse_emptying(self) -> None:
        if self.load.clears and not self._rows and not self.load.target.destination.allow_empty:
            found = f"none of the {self.read:,} rows read is left to write" if self.read else "the source has no rows"
            raise DataError(
                f"{self.load.target.name} would be replaced with nothing: {found}. "
                "If that is right, set `destination.allow_empty: true`."
            )

    def _refuse_too_few(self) -> None:
        if self._rows < (fewest := self.load.checks.min_rows):
            raise CheckError(
                f"{self.load.target.name} fails the check `min_rows: {fewest}`: "
                f"the load brings {counted(self._rows, 'row')}."
            )

    def _notes(self) -> list[str]:
        notes = list(self._given_notes)
        if self._ignored:
            notes.append(f"Left out, as not declared: {listed(self._ignored, 30)}")
        if self._rejects:
            notes.append(f"Bad rows are kept in _towpath.rejects. The first is {self._rejects[0]}")
        return notes
