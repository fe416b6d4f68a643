"""A share of a `load-files` run's files is staged, for that run to publish."""

import datetime as dt
from functools import partial

from prefect import flow

from towpath.config.deployments import SHARD_FLOW
from towpath.config.load_files import LoadFiles
from towpath.errors import DataError, StalePlanError
from towpath.flows.runtime.timeout import within
from towpath.flows.staging import stage_files
from towpath.formats.parser import Parser
from towpath.sources.files.bundles import Plan
from towpath.tasks.common import tell, with_retries
from towpath.tasks.files_job import FilesJob
from towpath.tasks.job import Adapters
from towpath.tasks.shards import STALE
from towpath.util.scratch import scratch_folder
from towpath.writing.shards import Shard
from towpath.writing.table_writer import Load
from towpath.writing.writer import RunInfo


@flow(name=SHARD_FLOW, flow_run_name="{pipeline.name} shard", persist_result=False)
def stage_shard(pipeline: LoadFiles, date: dt.date, share: str) -> None:
    """Stage some of the files. The run that started this one publishes them, and tells Slack of any failure.

    Args:
        pipeline: What to load, and where.
        date: The parent run's date.
        share: The name under which the parent has left the list of files.
    """
    with within(pipeline.timeout):
        with_retries(partial(_stage, FilesJob(pipeline, RunInfo(pipeline.name, share, date), Adapters()), share))


def _stage(job: FilesJob, share: str) -> None:
    assert isinstance(job.load, Load)
    record = job.load.read_record(())
    with scratch_folder() as folder, Shard(job.load, share) as shard:
        try:
            stage_files(job, Plan(record, shard.objects()), Parser(job.reading(record)), shard, folder)
        except StalePlanError as error:  # only the parent can plan again
            raise DataError(f"{STALE} {error}") from None
        tell(f"Staged {shard.publish().written:,} rows.")
