"""The steps that the flows of files share."""

from contextlib import closing
from pathlib import Path

from towpath.formats.parser import Parser
from towpath.sources.files.bundles import Plan, as_loaded
from towpath.tasks.extract import extracted
from towpath.tasks.files_job import FilesJob
from towpath.tasks.load import load_all
from towpath.tasks.parse import parsed
from towpath.tasks.route_job import RouteJob
from towpath.writing.shards import Shard
from towpath.writing.writer import Publishing


def stage_files(
    job: FilesJob | RouteJob, planned: Plan, parser: Parser, publication: Publishing, scratch: Path
) -> None:
    with closing(extracted(job.store, planned, scratch)) as bundles:
        for bundle in bundles:
            load_all(publication, job.filters, parsed(parser, bundle))
            publication.sources += [as_loaded(job.store, file) for file in bundle.files]
    if not isinstance(publication, Shard):  # whose parent judges the bad rows of all the shards together
        parser.finish()
