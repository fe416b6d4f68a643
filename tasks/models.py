import datetime as dt
import logging
from pathlib import Path
from typing import Any

from prefect import task
from prefect.assets import materialize
from prefect.futures import PrefectFuture

from towpath.blocks.kinds import MODELS_REFUSAL
from towpath.config.build_models import BuildModels
from towpath.config.templates import dated
from towpath.core.database import Database
from towpath.core.summary import Outcome
from towpath.dataform.actions import actions_of
from towpath.dataform.builder import Builder
from towpath.dataform.compiling import compile_project
from towpath.dataform.selection import Step, steps_of
from towpath.errors import ConfigError
from towpath.tasks.assets import asset, making
from towpath.tasks.common import STEP, tell, with_retries
from towpath.writing.writer import RunInfo


class Project:
    def __init__(self, pipeline: BuildModels, date: dt.date) -> None:
        variables = {name: dated(value, date) for name, value in pipeline.vars.items()}
        compiled = compile_project(Path(pipeline.project), variables, pipeline.core_version)
        self.warnings = compiled.warnings
        self.steps = steps_of(actions_of(compiled.graph), pipeline.select)
        self._location = compiled.graph.get("projectConfig", {}).get("defaultLocation")

    def builder(self, database: Database, origin: RunInfo) -> Builder:
        if database.dialect == "bigquery":
            from towpath.connectors.bigquery.destination import BigQuery
            from towpath.connectors.bigquery.model_builder import BigQueryBuilder

            assert isinstance(database, BigQuery)
            return BigQueryBuilder(database, origin, self._location)
        from towpath.connectors.duckdb.destination import DuckDb
        from towpath.connectors.duckdb.model_builder import DuckDbBuilder

        if not isinstance(database, DuckDb):
            raise ConfigError(MODELS_REFUSAL)
        return DuckDbBuilder(database, origin)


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
