"""towpath preview"""

import sys
from argparse import Namespace
from pkgutil import resolve_name

from towpath.blocks.resolve import adapter
from towpath.cli.prefect_api import source_of_blocks
from towpath.cli.show import show_rows
from towpath.config.files import AnyPipeline, find_pipeline, read_pipeline
from towpath.config.reading import bad_rows_allowed
from towpath.config.route_files import Router
from towpath.core import Adapters, Batch, RunInfo
from towpath.core.globs import selector
from towpath.dataform.compiling import Project
from towpath.errors import ConfigError, DataError, counted, listed
from towpath.sources.base import Source


def main(options: Namespace) -> int:
    pipeline = read_pipeline(find_pipeline(options.pipeline))
    if options.key is not None:
        return _explain(pipeline, options.key)
    run = RunInfo(pipeline.name, "", options.date or pipeline.date_at(None))
    if pipeline.flow == "build-models":
        for step in Project(pipeline, run.date).steps:
            print(f"{step.action.kind} {step}", *(f"if it passes {each}" for each in step.gate), sep="\n  ")
        return 0
    with source_of_blocks():
        for source in resolve_name(pipeline.source_class).each(pipeline, run, Adapters(adapter)):
            if source.heading:
                print(source.heading)
            for batch, is_all in source.sample():
                _show(source, batch, options.rows, is_all)
    return 0


def _show(source: Source, batch: Batch, most: int, is_all: bool) -> None:
    """Print a batch. A percentage in `max_bad_rows` is checked only with `is_all`, when no other rows count."""
    rows = source.filters.apply(batch).rows
    read = counted(batch.read, "row") + ("" if batch.last else " from its start")
    print(f"{batch.place()}: {read}, {len(rows):,} to write")
    show_rows(rows[: max(most, 0)])
    if batch.ignored:
        print(f"Left out, as not declared: {listed(batch.ignored, 30)}")
    for note in batch.notes:
        print(note)
    for reject in batch.rejects[: max(most, 1)]:
        print(reject, file=sys.stderr)
    if len(batch.rejects) > bad_rows_allowed(source.format.max_bad_rows, batch.read if is_all else None):
        raise DataError(f"A run would fail: {counted(len(batch.rejects), 'bad row')}, more than `format.max_bad_rows`.")


def _explain(pipeline: AnyPipeline, key: str) -> int:
    if pipeline.flow != "route-files":
        raise ConfigError("--key is for `flow: route-files`.")
    if not selector(pipeline.source.path)(key):
        print(f"{key} is passed over: it is outside `source.path`, hidden, unfinished or a folder.")
        return 0
    match = Router(pipeline.routes).match(key)
    for number, route in enumerate(pipeline.routes[: match.route + 1], 1):
        print(f"Route {number}, {route.match}: {'matches' if number > match.route else 'does not match'}")
    columns = listed(each.name for each in route.columns) or "those of the table, which must exist"
    print(f"{key} reaches {match.table}, by {route.destination.mode}. Columns: {columns}")
    return 0
