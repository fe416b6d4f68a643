"""What is the same in every source that reads files from a store."""

import logging
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from rich import filesize

from towpath.config.load_files import LoadFiles
from towpath.config.route_files import RouteFiles
from towpath.config.templates import filled
from towpath.core import Adapters, Batch, Checkpoint, Loaded, LoadState, Plan, RunInfo, Store, StoredObject
from towpath.core.globs import fixed_start
from towpath.core.identity import asset
from towpath.core.store import fetch
from towpath.errors import counted, listed
from towpath.formats.parser import Parser
from towpath.sources.base import Source
from towpath.sources.files.bundles import Bundle, as_loaded, bundles_of
from towpath.sources.files.changes import known_objects, unchanged_objects
from towpath.sources.files.unfinished import finished, min_age_of
from towpath.util.scratch import scratch_folder
from towpath.writing.destination import Writer
from towpath.writing.table_destination import TableDestination

MOST_SAMPLED = 20  # files or tables


class StoreSource(Source):
    extracts_to_disk = True
    judges_each_file = False  # whether each file has an allowance of bad rows to itself
    objects: Sequence[StoredObject] = ()  # those that the latest plan is to load
    pipeline: LoadFiles | RouteFiles

    @property
    def store(self) -> Store:
        return self.adapters.store(self.pipeline.source.store)

    @cached_property
    def table(self) -> TableDestination:
        """The destination of routes and shards, which a valid pipeline gives no other kind."""
        return TableDestination(self.steps, self.destination.name, self.pipeline.timezone, self.run, self.adapters)

    @property
    def assets(self) -> list[str]:
        return [asset(self.pipeline.source.store, self.pipeline.source.path)]

    @property
    def _min_age(self) -> str | None:
        return min_age_of(self.pipeline.source.min_age, self.store, is_scheduled=self.run.is_scheduled)

    def extract(self, unit: Bundle, scratch: Path) -> Bundle:
        return unit.fetched(self.store, scratch)

    def parse(self, data: Bundle) -> Generator[Batch]:
        self._loaded += [as_loaded(self.store, file) for file in data.files]
        return self._parser.batches(data.files)

    def checkpoint(self, writer: Writer) -> Checkpoint:
        if writer.publishes:  # The parent of shards judges their bad rows together.
            self._parser.finish()
        return Checkpoint(self._loaded)

    def _loading(self, state: LoadState, objects: Sequence[StoredObject], notes: Sequence[str] = ()) -> Plan:
        """Start an attempt at loading these objects."""
        self.objects = objects
        self._parser = Parser(self.reading(state), each_file=self.judges_each_file)
        self._loaded: list[Loaded] = []
        size = filesize.decimal(sum(each.size for each in objects))
        logging.getLogger("towpath").info("%s: loading %s, %s", self, counted(len(objects), "file"), size)
        return Plan(state, bundles_of(objects), notes=notes)

    def _ending(self, state: LoadState, notes: Sequence[str] = ()) -> Plan:
        """Return the plan of a load that has nothing to do, or has been committed already."""
        self.objects = ()
        return Plan(state, outcome=state.own or self.destination.nothing_new(notes))

    def _additions(
        self, state: LoadState, found: Sequence[StoredObject]
    ) -> tuple[list[StoredObject], list[str], list[str]]:
        """Return what an append or a merge has left to load, the keys that it refuses as changed, and notes."""
        known, on_changed = known_objects(self.store, state, found), self.pipeline.source.on_changed
        found, notes = finished(found, known, self._min_age)
        known = {each.key: known[each.key] for each in found if each.key in known}
        unchanged = unchanged_objects(self.store, self.destination, found, known)
        is_held_back = self.destination.options.mode == "append" and on_changed != "append"
        changed = dict.fromkeys(key for key in known if key not in unchanged and is_held_back)
        if changed and on_changed == "skip":
            notes.append(f"Skipped, as changed since loaded: {listed(changed)}")
        if unchanged and state.last_written and not state.has_rows:
            notes.append("The table has been emptied since its files were loaded. --full-refresh loads them again.")
        new = [each for each in found if each.key not in unchanged and each.key not in changed]
        return new, list(changed) if on_changed == "fail" else [], notes

    def _sample_of(self, found: Sequence[StoredObject]) -> Generator[tuple[Batch, bool]]:
        """Yield the start of the first file that has rows."""
        reading, tried = self.lenient_reading(), found[:MOST_SAMPLED]
        for each in tried:
            with scratch_folder() as folder:
                with closing(Parser(reading, sample=True).batches([fetch(self.store, each, folder)])) as batches:
                    batch = next(batches)
                if batch.read or each is tried[-1]:
                    yield batch, batch.last and (len(found) == 1 or self.judges_each_file)
                    return

    @classmethod
    def check_access(cls, pipeline: Any, run: RunInfo, adapters: Adapters) -> list[list[str]]:
        store, start = adapters.store(pipeline.source.store), fixed_start(filled(pipeline.source.path, run.date))
        if found := [each for each in islice(store.list(start), 1_000) if each.size]:
            with scratch_folder() as folder:
                store.fetch(min(found, key=lambda each: each.size), folder / "file")
        if queue := pipeline.source_blocks.get("queue"):
            adapters.queue(queue).check()
        return []
