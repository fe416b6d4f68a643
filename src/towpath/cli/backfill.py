"""towpath backfill"""

import datetime as dt
import sys
from argparse import Namespace

from towpath.cli.prefect_api import prefect_api
from towpath.cli.run import run
from towpath.config.files import find_pipeline, read_pipeline
from towpath.errors import ConfigError, listed


def main(options: Namespace) -> int:
    pipeline = read_pipeline(find_pipeline(options.pipeline))
    if options.last < options.first:
        raise ConfigError("--to is before --from.")
    if not pipeline.uses_date:
        raise ConfigError(f"{pipeline.name} uses neither {{date}} nor :date, so every day would load the same rows.")
    failures = {}
    with prefect_api():
        for day in map(dt.date.fromordinal, range(options.first.toordinal(), options.last.toordinal() + 1)):
            summary, status = run(pipeline, day)
            print(f"{day}: {'failed' if status else summary}", flush=True)
            if status:
                failures[day] = status
            if status == ConfigError.exit_status:  # every other day would fail too
                break
    if failures:
        print(f"Failed: {listed(failures, 30)}.", file=sys.stderr)
    return max(failures.values(), default=0)
