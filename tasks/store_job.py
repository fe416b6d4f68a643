"""What is the same in every job that reads files."""

from towpath.config.load_files import LoadFiles
from towpath.config.route_files import RouteFiles
from towpath.core.store import Store
from towpath.tasks.assets import asset
from towpath.tasks.job import Job


class StoreJob(Job):
    pipeline: LoadFiles | RouteFiles

    @property
    def store(self) -> Store:
        return self.adapters.store(self.pipeline.source.store)

    @property
    def source_assets(self) -> list[str]:
        return [asset(self.pipeline.source.store, self.pipeline.source.path)]
