"""The uploads that one route of a `route-files` pipeline sends to one table."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any

from towpath.config.route_files import RouteFiles, RouteMatch, Router
from towpath.core import Adapters, Batch, LoadState, Plan, RunInfo, StoredObject
from towpath.core.store import current, matching
from towpath.errors import DataError
from towpath.sources.base import Source
from towpath.sources.files.arrivals import Arrivals
from towpath.sources.files.base import MOST_SAMPLED, StoreSource
from towpath.sources.files.bundles import DOWNLOADS
from towpath.sources.files.changes import changed_after_append, known_objects, refuse_losses
from towpath.sources.files.unfinished import finished
from towpath.writing.history import stamps_of


class UploadSource(StoreSource):
    """An event may be old or repeated, so it counts as a hint: what is loaded is what the store holds now."""

    judges_each_file = True
    pipeline: RouteFiles

    def __init__(
        self, pipeline: RouteFiles, run: RunInfo, adapters: Adapters, match: RouteMatch, uploads: Sequence[StoredObject]
    ) -> None:
        self._match, self._route = match, pipeline.routes[match.route]
        self.uploads = self.objects = uploads
        self.heading = f"To {match.table}, by route {match.route + 1}:"
        self.faults: dict[str, DataError] = {}  # by key
        self._is_first_plan = True
        # A run loads a table many times, and must never take one of its commits for another.
        round = hashlib.sha256(repr([run.round, [(each.key, each.version) for each in uploads]]).encode())
        super().__init__(pipeline, replace(run, round=round.hexdigest()), adapters, self._route, dict(match.groups))

    def of(self, uploads: Sequence[StoredObject]) -> UploadSource:
        return UploadSource(self.pipeline, self.run, self.adapters, self._match, uploads)

    @classmethod
    def each(cls, pipeline: Any, run: RunInfo, adapters: Adapters) -> Iterator[Source]:
        store, arrivals = adapters.store(pipeline.source.store), Arrivals(Router(pipeline.routes))
        if not (found := matching(store, pipeline.source.path)):
            raise DataError(f"No file matches {store.root}{pipeline.source.path}.")
        arrivals.add(found)
        for match, uploads in islice(arrivals.routed.items(), MOST_SAMPLED):
            yield cls(pipeline, run, adapters, match, uploads)
        for fault in arrivals.faults.values():
            raise fault

    def sample(self) -> Generator[tuple[Batch, bool]]:
        return self._sample_of(self.uploads)

    def feeder(self) -> tuple[str, list[str]]:
        route, origin = self._route, self.assets
        if sum(each.destination.table == route.destination.table for each in self.pipeline.routes) > 1:
            origin.append(route.match)
        return f"{self.run.pipeline} {route.match}", origin

    def plan(self) -> Plan:
        store, refreshing = self.store, self.run.full_refresh
        state = self.table.state(
            None if refreshing or store.is_local else {store.root + each.key for each in self.uploads}
        )
        if state.own:
            return self._ending(state)
        self.faults = {}
        if not (self.columns or state.table):
            for each in self.uploads:
                self.faults[each.key] = DataError(
                    f"{each.key} is bound for {self}, which does not exist. "
                    "Create the table, or give its route `columns`."
                )
            return self._ending(state)
        found = self._as_they_are_now(state)
        if refreshing:
            found, notes = finished(found, known_objects(store, state, found), self._min_age)
            self._refuse_losses(state, found)
            return self._loading(state, found, notes)
        new, refused, notes = self._additions(state, found)
        self.faults |= {key: changed_after_append([key], self.table.name) for key in refused}
        return self._loading(state, new, notes) if new else self._ending(state, notes)

    def try_refresh(self) -> None:
        if self.pipeline.source.queue:
            raise DataError("A queue cannot give back what was loaded.")
        self._refuse_losses(self.table.state(), [each for each in self.uploads if each.size])

    def _refuse_losses(self, state: LoadState, found: Sequence[StoredObject]) -> None:
        refuse_losses(self.table, state, {each.uri for each in known_objects(self.store, state, found).values()})

    def _as_they_are_now(self, state: LoadState) -> list[StoredObject]:
        """A new key is taken at its word, which the pinned read then tests. If that fails, all are looked up."""
        known = known_objects(self.store, state, self.uploads)
        versions: dict[str, dict[str, StoredObject]] = {}
        for each in self.uploads:
            versions.setdefault(each.key, {})[each.version] = each
        doubtful = [
            key
            for key, named in versions.items()
            if (list(named) != [known[key].stamp] if key in known else len(named) > 1 or not self._is_first_plan)
            or not all(each.size for each in named.values())  # an event need not give the size
        ]
        self._is_first_plan = False
        found = {key: next(iter(named.values())) for key, named in sorted(versions.items())}
        with ThreadPoolExecutor(DOWNLOADS) as pool:
            for key, now in zip(doubtful, pool.map(lambda key: current(self.store, key), doubtful), strict=True):
                filled = {version for version, each in versions[key].items() if each.size}
                if fault := self._lost(key, filled - {now.version if now else None}, exists=bool(now)):
                    self.faults[key] = fault
                if now:
                    found[key] = now
                else:
                    del found[key]
        return list(found.values())

    def _lost(self, key: str, gone: set[str], *, exists: bool) -> DataError | None:
        """An overwritten version is no loss, unless each version's rows were to be appended."""
        keeps_every_version = self.table.options.mode == "append" and self.pipeline.source.on_changed == "append"
        if not gone or (exists and not keeps_every_version) or gone <= stamps_of(self.table, self.store.root + key):
            return None
        fate = "overwritten" if exists else "removed"
        return DataError(f"{key} was {fate} before it could be loaded. Upload it again, or delete its message.")
