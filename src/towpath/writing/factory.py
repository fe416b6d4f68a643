"""The destinations that a pipeline names."""

from collections.abc import Mapping
from dataclasses import replace

from towpath.config.pipelines import Pipeline, Steps
from towpath.config.templates import filled, placeholders
from towpath.core import Adapters, RunInfo
from towpath.writing.destination import Destination
from towpath.writing.file_writer import FileDestination, TabDestination
from towpath.writing.table_destination import TableDestination

ANY = "any"  # stands for the part of a table's name that a file's key would choose
_KINDS: dict[str, type[Destination]] = {
    "database": TableDestination,
    "workbook": TabDestination,
    "store": FileDestination,
}


def destination_of(
    steps: Steps,
    filling: Mapping[str, str],
    timezone: str,
    run: RunInfo,
    adapters: Adapters,
    from_database: bool = False,
) -> Destination:
    """`filling` has the values of the placeholders in its name."""
    return _KINDS[steps.destination.role](
        steps, filled(steps.destination.template, run.date, filling), timezone, run, adapters, from_database
    )


def destinations_of(
    pipeline: Pipeline, run: RunInfo, adapters: Adapters, *, scheduled: bool = False
) -> list[Destination]:
    def fillings(steps: Steps) -> list[dict[str, str]]:
        return [dict.fromkeys(placeholders(steps.destination.template), ANY) | each for each in steps.fillings]

    return [
        destination_of(steps, filling, pipeline.timezone, replace(run, date=day), adapters)
        for day in pipeline.days(run.date, scheduled)
        for steps in pipeline.every_steps
        for filling in fillings(steps)
    ]


def one_table_a_schema(pipeline: Pipeline, run: RunInfo, adapters: Adapters) -> list[TableDestination]:
    """Return a table for each place that may keep a load state of the pipeline."""
    tables = [table for each in destinations_of(pipeline, run, adapters) if (table := each.as_table)]
    return list({(each.options.database, each.name.rpartition(".")[0]): each for each in tables}.values())
