"""A share of a `load-files` run's files is staged, for that run to publish."""

import datetime as dt
from functools import partial

from prefect import flow

from towpath.config.deployments import SHARD_FLOW
from towpath.config.load_files import LoadFiles
from towpath.errors import DataError, StalePlanError
from towpath.flows.overtime import within
from towpath.flows.staging import stage_files
from towpath.parsing.parser import Parser
from towpath.planning.bundles import Plan
from towpath.publishing.delivery import Origin
from towpath.publishing.publication import Load
from towpath.publishing.shards import Shard
from towpath.scratch import scratch_folder
from towpath.tasks.common import persisting, tell
from towpath.tasks.files_job import FilesJob
from towpath.tasks.job import Adapters
from towpath.tasks.shards import STALE


@flow(name=SHARD_FLOW, flow_run_name="{pipeline.name} shard", persist_result=False)
def stage_shard(pipeline: LoadFiles, date: dt.date, share: str) -> None:
    """Stage some of the files. The run that started this one publishes them, and tells Slack of any failure.

    Args:
        pipeline: What to load, and where.
        date: The parent run's date.
        share: The name under which the parent has left the list of files.
    """
    with within(pipeline.timeout):
        persisting(partial(_stage, FilesJob(pipeline, Origin(pipeline.name, share, date), Adapters()), share))


def _stage(job: FilesJob, share: str) -> None:
    assert isinstance(job.load, Load)
    record = job.load.read_record(())
    with scratch_folder() as folder, Shard(job.load, share) as shard:
        try:
            stage_files(job, Plan(record, shard.objects()), Parser(job.reading(record)), shard, folder)
        except StalePlanError as error:  # only the parent can plan again
            raise DataError(f"{STALE} {error}") from None
        tell(f"Staged {shard.publish().written:,} rows.")
