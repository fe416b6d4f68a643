"""towpath check"""

import sys
from argparse import Namespace
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from towpath.blocks.lookup import blocks_file
from towpath.blocks.resolve import connector_of
from towpath.cli.prefect_api import source_of_blocks
from towpath.cli.refusals import ConnectorOf, check_pipeline
from towpath.config.files import AnyPipeline, check_chain, chosen_files, read_pipeline
from towpath.errors import TowpathError
lazy from towpath.cli.connect import connect
lazy from towpath.dataform.compiling import compile_project


def main(options: Namespace) -> int:
    status, pipelines = 0, []
    connectors: ConnectorOf = cache(connector_of) if blocks_file() or options.connect else lambda name, role: None
    with source_of_blocks() if options.connect else nullcontext():
        for path in chosen_files(options.pipelines):
            try:
                pipelines.append(read_pipeline(path))
                check_pipeline(pipelines[-1], connectors)
                _look_further(pipelines[-1], options)
                print(f"{path}: ok")
            except TowpathError as error:
                print(f"{path}: {error.in_full().removeprefix(f'{path}: ')}", file=sys.stderr)
                status = max(status, error.exit_status)
    if not (status or options.pipelines):
        check_chain(pipelines)
    return status


def _look_further(pipeline: AnyPipeline, options: Namespace) -> None:
    if options.models and pipeline.flow == "build-models":
        compile_project(Path(pipeline.project), pipeline.vars, pipeline.core_version)
    if options.connect:
        connect(pipeline)
