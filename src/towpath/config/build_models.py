"""A `build-models` pipeline."""

from typing import Annotated, Literal

from pydantic import Field

from towpath.config.base import BlockName, Model, Name, Names
from towpath.config.pipelines import Pipeline


class Select(Model):
    """Which actions to run. With neither `actions` nor `tags`, all."""

    actions: Names = []
    """By name, with or without the dataset. `*` is a wildcard."""
    tags: Names = []
    """Those with any of these tags. `a+b` means both."""
    exclude: Names = []
    """Names or tags to leave out, whatever else selects them."""
    include_deps: bool = False
    """Also all that the selected actions depend on."""
    include_dependents: bool = False
    """Also all that depends on the selected actions."""


class BuildModels(Pipeline):
    """A Dataform project's models are built, each published only once its assertions have passed."""

    flow: Literal["build-models"] = "build-models"
    """The flow that runs this pipeline."""
    project: Name
    """The Dataform project's folder."""
    database: BlockName
    """A BigQuery or DuckDB block."""
    select: Select = Select()
    """Which actions to run."""
    vars: dict[Name, str] = {}
    """Compilation variables, over the project's own. `{date}` in one is the run's date."""
    core_version: Annotated[str, Field(pattern=r"^[23]\.\d+\.\d+(-[\w.]+)?$")] | None = None
    """A version of @dataform/core, in place of the project's."""

    def effect_of_failure(self, changed: str) -> str:
        built = f"This run did publish {changed}. " if changed else ""
        return f"{built}Unless said above, a table is as it was or fully built."
