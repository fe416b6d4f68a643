"""A pipeline's Dataform project, compiled and put in order."""

import datetime as dt
from pathlib import Path

from towpath.config.build_models import BuildModels
from towpath.config.templates import dated
from towpath.dataform.actions import actions_of
from towpath.dataform.compiling import compile_project
from towpath.dataform.selection import steps_of


class Project:
    def __init__(self, pipeline: BuildModels, date: dt.date) -> None:
        variables = {name: dated(value, date) for name, value in pipeline.vars.items()}
        compiled = compile_project(Path(pipeline.project), variables, pipeline.core_version)
        self.warnings = compiled.warnings
        self.steps = steps_of(actions_of(compiled.graph), pipeline.select)
        self.location = compiled.graph.get("projectConfig", {}).get("defaultLocation")
