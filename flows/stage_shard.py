"""A share of a `load-files` run's files is staged, for that run to publish."""

import datetime as dt
import logging
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from towpath.blocks.resolve import adapter
from towpath.config.deployments import SHARD_FLOW
from towpath.config.load_files import LoadFiles
from towpath.core import Adapters
from towpath.errors import StalePlanError, TowpathError
from towpath.flows.load_files import load_from
from towpath.flows.runtime.timeout import within
from towpath.sources.files.shards import ShardSource
from towpath.tasks.common import tell
from towpath.tasks.shards import OUTDATED, REFUSED
from towpath.util.retries import with_retries


@flow(name=SHARD_FLOW, flow_run_name="{pipeline.name} shard", persist_result=False)
def stage_shard(pipeline: LoadFiles, date: dt.date, share: str) -> State[Any]:
    """Stage some of the files. The run that started this one publishes them, and tells Slack of any failure.

    Args:
        pipeline: What to load, and where.
        date: The parent run's date.
        share: The name under which the parent has left the list of files.
    """
    source = ShardSource(pipeline, date, share, Adapters(adapter))

    def stage() -> State[Any]:
        try:
            return Completed(message=f"Staged {load_from(source, source.plan()).written:,} rows.")
        except StalePlanError as error:  # Only the parent can plan again.
            return Failed(name=OUTDATED, message=str(error))

    try:
        with within(pipeline.timeout):
            return with_retries(stage)
    except TowpathError as error:
        tell(error.in_full(), logging.ERROR)
        return Failed(name=REFUSED, message=str(error))
