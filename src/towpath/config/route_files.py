"""A `route-files` pipeline."""

import datetime as dt
import re
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from towpath.config.base import BlockName, Model, StorePath
from towpath.config.destinations import TableOptions
from towpath.config.pipelines import Pipeline, Steps
from towpath.config.reading import Column, Format
from towpath.config.spans import Span, span


class UploadSourceOptions(Model):
    """Where the files arrive."""

    store: BlockName
    """The block of a bucket or folder."""
    queue: BlockName | None = None
    """The `sqs-queue` block that gets the bucket's events. Without it, the store is listed."""
    path: StorePath = ""
    """A prefix or a glob. Other keys are passed over."""
    listen: Span | None = None
    """Keep polling the queue for this long, such as 10m."""
    on_changed: Literal["fail", "append", "skip"] = "fail"
    """For `append`: what to do with a file whose bytes differ from those already loaded."""
    min_age: Span | None = None
    """How long a listed file must have been unchanged. By default 1m for scheduled runs on a folder."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if "{" in self.path:
            raise ValueError("`path` takes no placeholder here")
        if self.listen and not self.queue:
            raise ValueError("`listen` needs a `queue`")
        if self.min_age and self.queue:
            raise ValueError("`min_age` is for a store that is listed, since a queue tells only of whole uploads")
        if self.listen and span(self.listen) > dt.timedelta(hours=10):  # a message can be held for twelve
            raise ValueError("`listen` can be 10h at most")
        return self


class _Matching(Model):
    match: str
    """A regular expression, looked for in the key. Its named groups can be placeholders in the table's name."""
    format: Format | None = None
    """How these files are written, in place of the pipeline's `format`."""
    columns: list[Column] = []
    """What to read from them. Without it the table must exist, and gives them."""


class Route(Steps, _Matching):
    """Which keys go to which table."""

    destination: TableOptions
    """The table, in `append` or `merge` mode."""

    @field_validator("match")
    @classmethod
    def _regular_expression(cls, text: str) -> str:
        try:
            groups = re.compile(text).groupindex
        except re.error as error:
            raise ValueError(f"`{text}` is not a regular expression: {error}") from None
        if "date" in groups:
            raise ValueError("a group cannot be called `date`, since `{date}` is the run's date")
        return text

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.destination.mode == "replace":
            raise ValueError("destination.mode: a route takes `append` or `merge`, not `replace`")
        if "{date" in self.destination.table:
            raise ValueError("destination.table: with `{date}`, a file would load again each day. Use a named group")
        self.check_placeholders(re.compile(self.match).groupindex)
        self.check_reading(self.format or Format(), self.columns)
        return self


class RouteFiles(Pipeline):
    """Each uploaded file goes to the table that its key names."""

    flow: Literal["route-files"] = "route-files"
    """The flow that runs this pipeline."""
    source: UploadSourceOptions
    """The uploads to route."""
    format: Format = Format()
    """How they are written, unless a route says otherwise."""
    routes: list[Route] = Field(min_length=1)
    """The first that matches a key takes it."""

    source_class = "towpath.sources.files.uploads:UploadSource"

    @property
    def every_steps(self) -> Sequence[Steps]:
        return self.routes

    @property
    def source_blocks(self) -> dict[str, str]:
        return {"store": self.source.store} | ({"queue": self.source.queue} if self.source.queue else {})

    @property
    def loads_by_date(self) -> bool:
        return False

    def effect_of_failure(self, changed: str) -> str:
        loaded = f"Other files were loaded into {changed}. " if changed else ""
        return f"{loaded}Files that are not loaded wait for the next run."
