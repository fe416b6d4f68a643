"""towpath preview"""

import sys
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from towpath.cli.prefect_api import source_of_blocks
from towpath.cli.show import show_rows
from towpath.config.files import find_pipeline, read_pipeline
from towpath.errors import DataError, counted, listed
from towpath.parsing.parser import Parser
from towpath.parts import Part
from towpath.planning import source_objects
from towpath.publishing.record import Record
from towpath.stores.base import fetch
from towpath.tasks.job import FilesJob

_MOST_BAD_ROWS = 100_000
_MOST_FILES = 20


def main(options: Namespace) -> int:
    pipeline = read_pipeline(find_pipeline(options.pipeline))
    with source_of_blocks():
        job = FilesJob(pipeline, options.date or pipeline.date_at(None), run_id="")
    part = _first_part(job)
    rows = job.filters.apply(part).rows
    print(
        f"{part.place()}: {counted(part.read, 'row')}{'' if part.last else ' from its start'}, {len(rows):,} to write"
    )
    show_rows(rows[: max(options.rows, 0)])
    if part.ignored:
        print(f"Left out, as not declared: {listed(part.ignored, 30)}")
    for reject in part.rejects[: max(options.rows, 1)]:
        print(reject, file=sys.stderr)
    if len(part.rejects) > pipeline.format.max_bad_rows:
        raise DataError(f"A run would fail: {counted(len(part.rejects), 'bad row')}, more than `format.max_bad_rows`.")
    return 0


def _first_part(job: FilesJob) -> Part:
    """The start of the first file that has rows."""
    found = source_objects(job.pipeline, job.store, job.planner.path)
    if not found:
        waiting = f"{job.pipeline.source.wait_for} is not there yet." if found is None else None
        raise DataError(waiting or f"No file matches {job.store.root}{job.planner.path}.")
    reading = job.reading(Record() if job.pipeline.columns else job.load.read_record(objects=False))
    lenient = replace(reading, format=reading.format.model_copy(update={"max_bad_rows": _MOST_BAD_ROWS}))
    for listed_object in found[:_MOST_FILES]:
        with TemporaryDirectory(prefix="towpath-") as folder:
            file = fetch(job.store, listed_object, Path(folder))
            with closing(Parser(lenient, sample=True).parts([file])) as parts:
                if (part := next(parts)).read:
                    break
    return part
