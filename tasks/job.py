"""What happens to a run's rows once they are read, with the blocks resolved."""

from collections.abc import Mapping
from functools import cache, cached_property

from towpath.blocks import resolve
from towpath.config.destinations import TabDestination, TableDestination
from towpath.config.filters import leading_projection
from towpath.config.pipelines import Steps
from towpath.config.templates import filled
from towpath.databases.base import Target
from towpath.filters.steps import Filters
from towpath.publishing.delivery import Delivery, Origin
from towpath.publishing.publication import Load


class Adapters:
    """Each block is resolved once in a run, when it is first needed."""

    def __init__(self) -> None:
        self.store = cache(resolve.store)
        self.database = cache(resolve.database)
        self.source = cache(resolve.source)
        self.workbook = cache(resolve.workbook)
        self.secret = cache(resolve.secret)


class Job:
    def __init__(
        self, steps: Steps, timezone: str, origin: Origin, adapters: Adapters, filling: Mapping[str, str] = {}
    ) -> None:
        self.steps = steps
        self.origin = origin
        self.adapters = adapters
        self.target = Target(filled(steps.destination.template, origin.date, filling), steps.destination, timezone)

    def __str__(self) -> str:
        return self.target.name

    @property
    def source_assets(self) -> list[str]:
        return []

    @cached_property
    def filters(self) -> Filters:
        """Without the first steps that only choose columns, which readers see to."""
        steps = self.steps.filters[leading_projection(self.steps.filters) :]
        secrets = {step.hash.key: self.adapters.secret(step.hash.key) for step in steps if step.hash}
        return Filters(steps, self.origin.date, self.target.timezone, secrets)

    @cached_property
    def load(self) -> Delivery:
        options, target = self.steps.destination, self.target
        if isinstance(options, TableDestination):
            return Load(target, self.steps.checks, self.origin, self.adapters.database(options.database))
        from towpath.exports.file import FileSink
        from towpath.publishing.export import Export

        if isinstance(options, TabDestination):
            sink = self.adapters.workbook(options.workbook).tab(target.name, options.positions, target.timezone)
        else:
            sink = FileSink(self.adapters.store(options.store), target.name, options, target.timezone)
        return Export(target, self.steps.checks, self.origin, sink)
