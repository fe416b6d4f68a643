"""A `load-records` pipeline."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, WithJsonSchema, model_validator

from towpath.config.base import BlockName, Model, Name
from towpath.config.pipelines import Pipeline, Steps
from towpath.config.reading import Column, Format

_FORMAT_KEYS = {"max_bad_rows", "null_values", "decimal", "thousands"}


class RecordSourceOptions(Model):
    """The function that yields the rows."""

    python: str = Field(pattern=r"^[\w.]+:\w+$")
    """`module:function`. The function must be marked with `@towpath.python_source`."""
    arguments: Annotated[dict[Name, JsonValue], WithJsonSchema({"type": "object"})] = {}
    """Keyword arguments, each converted to the type that its parameter is annotated with."""
    secrets: dict[Name, BlockName] = {}
    """Keyword arguments whose values come from `secret` blocks."""
    keep_state: bool = False
    """Go on from the saved `run.state` and appended dates even after the pipeline or the function is edited."""

    @model_validator(mode="after")
    def _each_name_once(self) -> Self:
        if twice := self.arguments.keys() & self.secrets.keys():
            raise ValueError(f"`{min(twice)}` is in both `arguments` and `secrets`")
        if "run" in self.arguments or "run" in self.secrets:
            raise ValueError("towpath passes `run` itself, so give the argument another name")
        return self


class _Records(Pipeline):
    flow: Literal["load-records"] = "load-records"
    """The flow that runs this pipeline."""
    source: RecordSourceOptions
    """The function to call."""
    format: Format = Format()
    """How many bad rows are allowed, and how text values are written."""
    columns: list[Column] = []
    """What to read from the rows. By default every key, in the type of its values."""


class LoadRecords(Steps, _Records):
    """The rows that a Python function yields are loaded."""

    source_class = "towpath.sources.records.source:RecordSource"

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        self.check_placeholders()
        self.check_reading(self.format, self.columns)
        if stray := self.format.model_dump(exclude_defaults=True).keys() - _FORMAT_KEYS:
            raise ValueError(f"`format.{min(stray)}` is for files, not for a function's rows")
        return self

    @property
    def uses_date(self) -> bool:
        """Any function may read `run.date`."""
        return True
