"""A Dataform project's models are built, each published only once its assertions have passed."""

import datetime as dt
from typing import Any

from prefect import flow
from prefect.task_runners import ThreadPoolTaskRunner

from towpath.config.build_models import BuildModels
from towpath.core import Summary
from towpath.dataform.selection import Step
from towpath.errors import DataError, listed
from towpath.flows.runtime.parameters import DEPLOYED, AsJson
from towpath.flows.runtime.run import FLOW, Run
from towpath.tasks.models import compile_models, submitted


@flow(name="build-models", task_runner=ThreadPoolTaskRunner(max_workers=8), **FLOW)
def build_models(
    date: dt.date | None = None,
    full_refresh: bool = False,
    *,
    pipeline: AsJson[BuildModels] = DEPLOYED,
    started_by: str = "",
) -> Summary:
    """Compile the project and run its actions, each after those that it depends on.

    Args:
        date: The run's date, which `{date}` in a variable stands for. By default the day that it was scheduled for.
        full_refresh: Rebuild every incremental table that is not protected.
        pipeline: The project, its database, and which actions to run. A run in which it is edited is a trial.
        started_by: The run that this one comes `after`. Leave it empty.
    """
    run = Run(pipeline, date, full_refresh, started_by)
    with run.working():
        project = compile_models(pipeline, run.date)
        builder = run.adapters.database(pipeline.database).builder(run.info, project.location)
        with builder.held_open():
            builds: dict[Step, Any] = {}
            for step in project.steps:
                upstream = [builds[each] for each in step.after]
                builds[step] = submitted(builder, step, pipeline.database, upstream)
            _gather(builds, run)
    return run.summary()


def _gather(builds: dict[Step, Any], run: Run) -> None:
    skipped = []
    for future in builds.values():
        future.wait()
    for step, future in builds.items():
        if future.state.is_pending():
            skipped.append(step)
        else:
            with run.noting_failure(step):
                run.note(future.result())
    if skipped:
        run.fail(DataError(f"Skipped, since what they depend on failed: {listed(skipped, 30)}."))
