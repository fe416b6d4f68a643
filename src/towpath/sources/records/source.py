"""The function of a `load-records` pipeline, and the state that it saves with its rows."""

import json
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from towpath.config.load_records import LoadRecords
from towpath.core import Batch, Checkpoint, Loaded, LoadState, Plan, SourceId
from towpath.core.identity import digest
from towpath.errors import ConfigError, DataError, StalePlanError, counted
from towpath.formats.layout import Reading
from towpath.formats.parser import Parser
from towpath.sources.files.changes import refuse_losses
from towpath.sources.inputs import Query
from towpath.sources.records.function import Run, SourceFunction
from towpath.sources.records.reader import SpoolReader
from towpath.sources.records.spool import Spool
from towpath.sources.whole import WholeSource
from towpath.util import stopping
from towpath.writing.destination import Writer

_SOURCE = SourceId("python", [])
_URI = f"query:{_SOURCE.uri}#"  # how the records of all functions start
_SAMPLE_ITEMS = 100  # rows, tables or empty pages


@dataclass(frozen=True)
class Position:
    """What a load saves beside its rows."""

    state: str = "{}"  # `run.state`, as JSON
    call: str = ""  # a digest of the function's name and arguments
    shape: str = ""  # for a merge, a digest of everything else that decides the rows
    has_rows: bool = False  # whether any row was read on the way to this state
    empty_at: int = 0  # the latest version at which a load found the table empty
    pipeline: str = ""  # so that a renamed pipeline saves its position again, under the new name

    @classmethod
    def of(cls, loaded: Loaded) -> Position:
        header, _, state = loaded.stamp.partition("\n")
        return cls(state, **json.loads(header))

    def __str__(self) -> str:
        """The state has a line of its own, since escaping it could double its size."""
        header = {name: value for name, value in asdict(self).items() if name != "state"}
        return f"{json.dumps(header)}\n{self.state}"


class RecordSource(WholeSource):
    """Every record that it adds to the load state, an appended date included, has a Position as its stamp."""

    from_database = True  # The text "1.10" is a value of its own, and not a spelling of 1.1.
    extracts_to_disk = True
    pipeline: LoadRecords
    _spool: Spool | None = None
    _basis: object = None  # what the plan knew of this pipeline's earlier loads

    @property
    def label(self) -> str:
        return self.pipeline.source.python

    @cached_property
    def query(self) -> Query:
        source = self.pipeline.source
        return Query(_SOURCE, [source.python, json.dumps([source.arguments, source.secrets], sort_keys=True)])

    @cached_property
    def _function(self) -> SourceFunction:
        source = self.pipeline.source
        return SourceFunction(source, {name: self.adapters.secret(block) for name, block in source.secrets.items()})

    @property
    def _call_digest(self) -> str:
        return digest(self.query.name)[:32]

    @property
    def _adds_rows(self) -> bool:
        """Whether a row that is read twice would be in the table twice."""
        return self.destination.options.mode == "append" and not self.destination.clears

    def feeder(self) -> tuple[str, list[str]]:
        return self.run.pipeline, [self._call_digest]

    def plan(self) -> Plan:
        self.state = state = self.destination.state((), f"{_URI}%")
        if state.own:
            return Plan(state, outcome=state.own)
        if self.run.full_refresh and self.destination.options.mode != "replace":
            self.try_refresh()
        kept, empty_at = _still_loaded(state)
        latest = max(self._ours(kept, [None]), key=lambda each: each.version, default=None)
        saved = Position.of(latest) if latest and not self.destination.clears else Position()
        if self._adds_rows and saved.state == "{}" and (done := self._ours(kept, self._marks[:1])):
            self._refuse_other_call(Position.of(done[0]), f"The rows for {self._marks[0]} in {self} were appended")
            note = f"Already appended for {self._marks[0]}, by {done[0].pipeline}."
            return Plan(state, outcome=self.destination.nothing_new([note]))
        self._start, notes = self._resume(replace(saved, empty_at=empty_at))
        # If only other pipelines have loaded the table since the last plan, the rows that were fetched still hold.
        if (basis := (latest, self._start.state)) != self._basis:
            self.close()
            self._basis = basis
        return Plan(state, [self.label], notes=notes)

    def _resume(self, saved: Position) -> tuple[Position, list[str]]:
        """Return the position to start from, and a note if that is not the saved one."""
        shape = ""
        if self.destination.options.mode == "merge":
            reading = [self.inputs.settings.get(name) for name in ("format", "columns")]
            shape = digest([self.inputs.shape, reading, self._function.code])[:32]
        now = replace(saved, call=self._call_digest, shape=shape, pipeline=self.run.pipeline)
        if saved.state == "{}" or self.pipeline.source.keep_state:
            return now, []
        if self._adds_rows:
            self._refuse_other_call(saved, f"The state in {self} was saved")
        if shape and saved.shape != shape:
            note = "The pipeline, its code or the :date in its filters has changed, so `run.state` started empty."
            return replace(now, state="{}"), [note]
        return now, []

    def _refuse_other_call(self, saved: Position, subject: str) -> None:
        if saved.call != self._call_digest and not self.pipeline.source.keep_state:
            raise DataError(
                f"{subject} with another `source.python`, `arguments` or `secrets`, so an append could lose or double "
                "rows. If the function still gives the same rows, set `source.keep_state: true`. If it gives others, "
                "load them beside the old ones under another pipeline name, or in their place with --full-refresh."
            )

    def extract(self, unit: str, scratch: Path) -> Spool:
        if self._spool is None:
            run = Run(self.run.date, json.loads(self._start.state))
            self._spool = self._call(run, self.reading(self.state))
            self._end_state = json.dumps(run.state)
        if self._adds_rows and len(self._spool) and self._end_state == self._start.state != "{}":
            raise DataError(
                f"{self._function.label} gave {counted(len(self._spool), 'row')} but left `run.state` as it was, so "
                "every run would append them again. Move the state past the rows, or use `mode: merge`. "
                "If the function needs no state any more, have it call `run.state.clear()`."
            )
        resumes = self._start.has_rows and self._start.state != "{}"
        if resumes and not self.destination.state(()).has_rows:
            raise StalePlanError(f"{self} was emptied while the function ran.")
        return self._spool

    def _call(self, run: Run, reading: Reading, most_items: int | None = None) -> Spool:
        function, spool, stop = self._function, Spool(self._function.label, reading), stopping.requested()
        try:
            with closing(function.items(run)) as items:
                for number, item in enumerate(items):
                    if number == most_items or stop.is_set():
                        spool.is_complete = False
                        break
                    if function.has_dlt_cursor and self.destination.options.mode == "append":
                        raise ConfigError(
                            f"{function.label} is an incremental dlt resource, whose cursor is not saved, so an append "
                            "would double rows. Use `mode: merge`, or keep the cursor in `run.state`."
                        )
                    spool.add(item)
            stopping.raise_if_requested()  # The function may have swallowed the interruption, and ended early.
            function.check_state(run.state)
            spool.flush()
        except BaseException:
            spool.close()
            raise
        return spool

    def parse(self, data: Spool) -> Generator[Batch]:
        return self._batches(data, self.reading(self.state))

    def _batches(self, spool: Spool, reading: Reading) -> Generator[Batch]:
        reading = replace(reading, format=reading.format.model_copy(update={"type": "jsonl"}))  # which has no totals
        return Parser(reading).batches_of(self.label, SpoolReader(spool, reading))

    def checkpoint(self, writer: Writer, position: str = "") -> Checkpoint:
        end = replace(self._start, state=self._end_state, has_rows=self._start.has_rows or bool(writer.read))
        loaded = [Loaded(_URI + self.inputs.selection, self.label, stamp=str(end))]
        if self._marks and writer.read and end.state == "{}":  # Without a state, the date says what is new.
            loaded += [replace(each, stamp=str(end)) for each in super().checkpoint(writer).loaded]
        return Checkpoint(loaded)

    def try_refresh(self) -> None:
        state = self.destination.state()
        refuse_losses(self.destination, state, {each.uri for each in self._ours(state, [None, *self._marks])})

    def sample(self) -> Generator[tuple[Batch, bool]]:
        reading = self.lenient_reading()
        with (
            closing(self._call(Run(self.run.date, {}), reading, _SAMPLE_ITEMS)) as spool,
            closing(self._batches(spool, reading)) as batches,
        ):
            batch = next(batches)
            batch.last &= spool.is_complete
            yield batch, batch.last

    def close(self) -> None:
        """Delete the rows that were fetched."""
        if self._spool is not None:
            self._spool.close()
            self._spool = None


def _still_loaded(state: LoadState) -> tuple[LoadState, int]:
    """Leave out the records whose rows went when someone emptied the table. Also return the version of that time."""
    positions = {uri: Position.of(each) for uri, each in state.objects.items() if uri.startswith(_URI)}
    empty_at = max((each.empty_at for each in positions.values()), default=0) if state.has_rows else state.version
    kept = {
        uri: state.objects[uri]
        for uri, position in positions.items()
        if state.objects[uri].version > empty_at or not position.has_rows
    }
    return replace(state, objects=kept), empty_at
