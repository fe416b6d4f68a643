"""towpath check"""

import sys
from argparse import Namespace
from contextlib import nullcontext

from towpath.cli.prefect_api import source_of_blocks
from towpath.config.files import DEPLOYMENTS, find_pipeline, pipeline_files, read_pipeline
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
                    from towpath.cli.connect import connect

                    connect(pipeline)
                print(f"{path}: ok")
            except TowpathError as error:
                print(f"{path}: {error.in_full().removeprefix(f'{path}: ')}", file=sys.stderr)
                status = max(status, error.exit_status)
    return status
