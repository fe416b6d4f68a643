"""towpath check"""

import sys
from argparse import Namespace
from contextlib import nullcontext
from itertools import islice

from towpath.cli.prefect_api import source_of_blocks
from towpath.config.files import DEPLOYMENTS, find_pipeline, pipeline_files, read_pipeline
from towpath.config.pipelines import LoadFiles
from towpath.errors import ConfigError, TowpathError


def main(options: Namespace) -> int:
    paths = [find_pipeline(name) for name in options.pipelines] or pipeline_files()
    if not paths:
        raise ConfigError(f"There is no pipeline in {DEPLOYMENTS}/. Name a file, or run this in a project's folder.")
    status = 0
    with source_of_blocks() if options.connect else nullcontext():
        for path in paths:
            try:
                pipeline = read_pipeline(path)
                if options.connect:
                    _connect(pipeline)
                print(f"{path}: ok")
            except TowpathError as error:
                print(f"{path}: {error.in_full().removeprefix(f'{path}: ')}", file=sys.stderr)
                status = max(status, error.exit_status)
    return status


def _connect(pipeline: LoadFiles) -> None:
    """Lists the source and reads the destination's record. Nothing is written, and Slack gets no message."""
    from towpath.blocks import resolve
    from towpath.stores.base import fixed_start
    from towpath.tasks.job import FilesJob

    job = FilesJob(pipeline, pipeline.date_at(None), run_id="")
    list(islice(job.store.list(fixed_start(job.planner.path)), 1))
    job.load.read_record(objects=False)
    if pipeline.alert and pipeline.alert != "none":
        resolve.slack(pipeline.alert)
