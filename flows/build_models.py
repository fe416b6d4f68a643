"""A Dataform project's models are built, each published only once its assertions have passed."""

import datetime as dt
from typing import Any

from prefect import flow
from prefect.task_runners import ThreadPoolTaskRunner

from towpath.config.build_models import BuildModels
from towpath.errors import DataError, listed
from towpath.flows.run import FLOW, Run
from towpath.models.selection import Step
from towpath.summary import Summary
from towpath.tasks.models import build, compile_models


@flow(name="build-models", task_runner=ThreadPoolTaskRunner(max_workers=8), **FLOW)
def build_models(pipeline: BuildModels, date: dt.date | None = None, full_refresh: bool = False) -> Summary:
    """Compile the project and run its actions, each after those that it depends on.

    Args:
        pipeline: The project, its database, and which actions to run.
        date: The run's date, which `{date}` in a variable stands for. By default the day that it was scheduled for.
        full_refresh: Rebuild every incremental table that is not protected.
    """
    run = Run(pipeline, date, full_refresh)
    with run.noting_failure():
        project = compile_models(pipeline, run.date)
        builder = project.builder(run.adapters.database(pipeline.database), run.origin)
        with builder.held_open():
            builds: dict[Step, Any] = {}
            for step in project.steps:
                upstream = [builds[each] for each in step.after]
                builds[step] = build.submit(builder, step, wait_for=upstream, return_state=False)
            _gather(builds, run)
    return run.settle()


def _gather(builds: dict[Step, Any], run: Run) -> None:
    skipped = []
    for future in builds.values():
        future.wait()
    for step, future in builds.items():
        if future.state.is_pending():
            skipped.append(step)
        else:
            with run.noting_failure():
                run.note(future.result())
    if skipped:
        run.fail(DataError(f"Skipped, since what they depend on failed: {listed(skipped, 30)}."))
