"""towpath status"""

import datetime as dt
import json
from argparse import Namespace
from zoneinfo import ZoneInfo

from cronsim import CronSim

from towpath.cli.prefect_api import prefect_api
from towpath.cli.show import show_table
from towpath.config.files import AnyPipeline, chosen_files, read_pipeline
from towpath.summary import COUNTS

_GRACE = dt.timedelta(minutes=5)


def main(options: Namespace) -> int:
    pipelines = list(map(read_pipeline, chosen_files(options.pipelines)))
    with prefect_api():
        show_table(["pipeline", "last run", "last success", "late by", *COUNTS], map(_row, pipelines))
    return 0


def _row(pipeline: AnyPipeline) -> list[object]:
    from towpath.flows.server import ask

    def latest(*states: str) -> dict[str, str]:
        ours = {"name": {"any_": [pipeline.name]}, "state": {"type": {"any_": states}}}
        found = ask(
            "/flow_runs/filter",
            flows={"name": {"any_": [pipeline.flow]}},
            flow_runs=ours,
            sort="START_TIME_DESC",
            limit=1,
        )
        return dict(found[0]) if found else {}

    last, success = latest("RUNNING", "COMPLETED", "FAILED", "CRASHED"), latest("COMPLETED")
    if not success:
        return [pipeline.name, last.get("state_name", "never"), "never"]
    began = dt.datetime.fromisoformat(success["start_time"]).astimezone(ZoneInfo(pipeline.timezone))
    late = (
        dt.datetime.now(dt.UTC) - next(CronSim(pipeline.schedule, began))
        if pipeline.schedule and not pipeline.paused
        else _GRACE
    )
    found = ask("/artifacts/filter", artifacts={"flow_run_id": {"any_": [success["id"]]}, "type": {"any_": ["table"]}})
    tables = [row for artifact in found for row in json.loads(artifact["data"])]
    counts = [f"{sum(row.get(count, 0) for row in tables):,}" for count in COUNTS]
    return [
        pipeline.name,
        last["state_name"],
        f"{began:%Y-%m-%d %H:%M %Z}",
        str(late).split(".")[0] if late > _GRACE else "-",
        *counts,
    ]
