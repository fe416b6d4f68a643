"""A pipeline: one file, one deployment."""

import datetime as dt
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, field_validator, model_validator

from towpath.config.base import BlockName, Model, Name, Names, Timezone
from towpath.config.dates import has_date, only_date
from towpath.config.destinations import Checks, TableDestination
from towpath.config.filters import Filter, columns_after
from towpath.config.reading import Column, Format
from towpath.values.names import repeated


class Pipeline(Model):
    """The keys that every flow has."""

    name: Name
    """Used in alerts and run names. A pipeline file's name gives it."""
    description: str | None = None
    """Shown in the Prefect UI."""
    schedule: str | None = None
    """A cron line."""
    timezone: Timezone = "UTC"
    """Of the schedule, of the run's date, and of timestamps written without an offset."""
    date_offset: int = Field(0, ge=-3660, le=3660)
    """Days added to a scheduled run's date. -1 is the day just ended."""
    alert: BlockName | None = None
    """The Slack block that hears of failures, or `none`."""
    tags: Names = []
    """The deployment's tags."""
    paused: bool = False
    """Deploy with the schedule switched off."""
    work_pool: Name = "towpath"
    """The Prefect work pool that runs it."""

    @field_validator("schedule")
    @classmethod
    def _cron_line(cls, line: str | None) -> str | None:
        if line is None:
            return None
        try:
            if len(line.split()) != 5:
                raise CronSimError("give minute, hour, day, month and weekday")
            CronSim(line, dt.datetime.now(dt.UTC))
        except CronSimError as error:
            raise ValueError(f"`{line}` is not a cron line: {error}") from None
        return line

    @model_validator(mode="after")
    def _someone_hears(self) -> Self:
        if self.schedule and not self.alert:
            raise ValueError("a pipeline with a `schedule` needs `alert`: a Slack block, or `none`")
        return self

    def date_at(self, due: dt.datetime | None, *, scheduled: bool = False) -> dt.date:
        """The date of a run that was due then, however late it starts or often it is retried."""
        local = (due or dt.datetime.now(dt.UTC)).astimezone(ZoneInfo(self.timezone))
        return local.date() + dt.timedelta(self.date_offset if scheduled else 0)


class FileSource(Model):
    """Where the files are."""

    store: BlockName
    """The block of a folder or bucket."""
    path: Annotated[str, AfterValidator(only_date)] = ""
    """A prefix or a glob. It may hold `{date}`."""
    wait_for: Name | None = None
    """A marker file in the path's folder. Nothing is loaded until it exists."""
    on_changed: Literal["fail", "append", "skip"] = "fail"
    """For `append`: what to do with a file whose bytes differ from those already loaded."""

    @field_validator("path")
    @classmethod
    def _inside_the_store(cls, path: str) -> str:
        if "://" in path or ".." in path.split("/"):
            raise ValueError(f"`{path}` is refused: give a path inside the store, such as data/")
        return path.removeprefix("./").lstrip("/")


class LoadFiles(Pipeline):
    """Files in a folder or bucket become a typed table."""

    flow: Literal["load-files"] = "load-files"
    """The flow that runs this pipeline."""
    source: FileSource
    """Where the files are."""
    format: Format = Format()
    """How they are written."""
    columns: list[Column] = []
    """What to read from them. By default every column."""
    filters: list[Filter] = []
    """Steps applied to the typed rows, in order."""
    checks: Checks = Checks()
    """What must hold before readers see the load."""
    destination: TableDestination
    """Where the rows go."""

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        names = [column.name for column in self.columns]
        if twice := repeated(names):
            raise ValueError(f"`columns` names `{twice[0]}` twice")
        if names and (loaded := columns_after(self.filters, names)):
            self.destination.check_columns(loaded)
        if self.source.on_changed != "fail" and self.destination.mode != "append":
            raise ValueError("`source.on_changed` is for `mode: append`")
        return self

    def days(self, date: dt.date, scheduled: bool) -> list[dt.date]:
        """A scheduled run first looks for the day before's late files, unless today's would replace them anyway."""
        overwritten = self.destination.replaces_all and not has_date(self.destination.table)
        return (
            [date - dt.timedelta(1), date] if scheduled and has_date(self.source.path) and not overwritten else [date]
        )
