"""A `load-sheet` pipeline."""

from typing import Literal, Self

from pydantic import model_validator

from towpath.config.pipelines import Pipeline, Steps
from towpath.config.reading import Column, Format
from towpath.config.tabs import Tab
from towpath.config.templates import only_known

_FOR_FILES = {"type", "encoding", "delimiter", "quote", "escape", "quoted_nulls", "sheet", "max_expansion"}


class _Sheet(Pipeline):
    flow: Literal["load-sheet"] = "load-sheet"
    """The flow that runs this pipeline."""
    source: Tab
    """The tab to read."""
    format: Format = Format()
    """How its text cells are written."""
    columns: list[Column] = []
    """What to read from it. By default every column."""


class LoadSheet(Steps, _Sheet):
    """A spreadsheet's tab becomes a typed table."""

    source_class = "towpath.sources.sheet:SheetSource"

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        only_known(self.source.tab)
        self.check_placeholders()
        self.check_reading(self.format, self.columns)
        if stray := _FOR_FILES & self.format.model_dump(exclude_defaults=True).keys():
            raise ValueError(f"`format.{min(stray)}` is for files, not tabs")
        return self

    @property
    def source_blocks(self) -> dict[str, str]:
        return {"workbook": self.source.workbook}
