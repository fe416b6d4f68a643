import datetime as dt
import logging
from typing import Any

from prefect import task
from prefect.assets import materialize
from prefect.futures import PrefectFuture

from towpath.config.build_models import BuildModels
from towpath.core import Outcome
from towpath.core.identity import asset
from towpath.dataform.builder import Builder
from towpath.dataform.compiling import Project
from towpath.dataform.selection import Step
from towpath.tasks.common import STEP, tell
from towpath.tasks.publish import making
from towpath.util.retries import with_retries


@task(**STEP, name="compile", task_run_name="compile {pipeline.project}")
def compile_models(pipeline: BuildModels, date: dt.date) -> Project:
    """Compile the Dataform project, and put the selected actions in order."""
    project = Project(pipeline, date)
    for warning in project.warnings:
        tell(warning, logging.WARNING)
    return project


@materialize("towpath://any", **STEP, task_run_name="{step}")
def build(builder: Builder, step: Step) -> Outcome:
    """Run one action. A model is published only if its assertions pass."""
    # An operation may have done some of its work, and so is not tried again.
    return builder.run(step) if step.action.kind == "operation" else with_retries(lambda: builder.run(step))


def submitted(
    builder: Builder, step: Step, database: str, upstream: list[PrefectFuture[Outcome]]
) -> PrefectFuture[Outcome]:
    named: Any = making(build, asset(database, str(step)), [asset(database, str(each)) for each in step.action.needs])
    future: PrefectFuture[Outcome] = named.submit(builder, step, wait_for=upstream)
    return future
