"""What a run would refuse, as far as the pipeline and the kinds of its blocks tell. Nothing is connected to."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from towpath.blocks.kinds import MODELS_ENGINES, MODELS_REFUSAL, Kind, check_loadable
from towpath.config.build_models import BuildModels
from towpath.config.copy_query import CopyQuery
from towpath.config.destinations import FileOptions, TableOptions, TabOptions
from towpath.config.files import AnyPipeline
from towpath.config.filters import Filter, columns_after
from towpath.config.load_files import LoadFiles
from towpath.config.load_sheet import LoadSheet
from towpath.config.pipelines import Steps
from towpath.config.route_files import RouteFiles
from towpath.config.templates import filled, placeholders
from towpath.connectors.names import check_bigquery_column, check_bigquery_dataset, check_length
from towpath.core.store import selector
from towpath.errors import ConfigError, DataError
from towpath.sources.query.statements import one_select
from towpath.values.names import fold
from towpath.values.sql import Expression

KindOf = Callable[[str, str], Kind]  # from a block's name and role
UNKNOWN = Kind("", None)
_DIALECTS = {
    "BigQuery": "bigquery",
    "DuckDB": "duckdb",
    "MySQL": "mysql",
    "PostgreSQL": "postgres",
    "Redshift": "redshift",
}


def check_pipeline(pipeline: AnyPipeline, kind_of: KindOf) -> None:
    date = pipeline.date_at(None)
    _check_source(pipeline, kind_of, date)
    for steps in pipeline.every_steps:
        for step in steps.filters:
            if step.hash:
                kind_of(step.hash.key, "secret")
        check_destination(steps, [each.name for each in getattr(steps, "columns", [])], kind_of, date)
    if pipeline.alert_block:
        kind_of(pipeline.alert_block, "Slack webhook")


def _check_source(pipeline: AnyPipeline, kind_of: KindOf, date: dt.date) -> None:
    match pipeline:
        case LoadFiles() | RouteFiles():
            kind_of(pipeline.source.store, "store")
            selector(filled(pipeline.source.path, date))
            if isinstance(pipeline, RouteFiles) and pipeline.source.queue:
                kind_of(pipeline.source.queue, "queue")
        case CopyQuery():
            engine = kind_of(pipeline.source.database, "database").engine
            if pipeline.source.query:
                _check_query(pipeline.source.query, engine)
        case LoadSheet():
            kind_of(pipeline.source.workbook, "workbook")
        case BuildModels():
            if (kind := kind_of(pipeline.database, "database")) != UNKNOWN and kind.engine not in MODELS_ENGINES:
                raise ConfigError(MODELS_REFUSAL)


def _check_query(query: str, engine: str | None) -> None:
    """Dialects quote differently, so where the engine is not known, a query that any of them takes will pass."""
    if engine and engine not in _DIALECTS:
        return
    faults = []
    for dialect in [_DIALECTS[engine]] if engine else _DIALECTS.values():
        try:
            one_select(query, dialect, "NULL")
            return
        except ConfigError as error:
            faults.append(error)
    raise faults[0]


def check_destination(steps: Steps, read: Sequence[str], kind_of: KindOf, date: dt.date) -> None:
    """`read` is the source's columns, or empty if they are not known."""
    destination = steps.destination
    shortest = dict.fromkeys(placeholders(destination.template), "x")  # for the part that a file's key would give
    names = [filled(destination.template, date, shortest | filling) for filling in steps.fillings]
    try:
        columns = columns_after(steps.filters, read) if read else None
        if columns:
            destination.check_columns(columns)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    match destination:
        case TableOptions():
            check_loadable(destination.database, kind := kind_of(destination.database, "database"))
            if kind.engine:
                _check_table(steps, names, columns or _named_by(steps.filters), kind.engine, date)
        case TabOptions():
            _check_tab(destination, names, columns or [], kind_of(destination.workbook, "workbook"))
        case FileOptions():
            kind_of(destination.store, "store")
    # A table may have more columns than are loaded, so only a file's or a tab's are all known.
    if columns and steps.checks.query_the_table and not isinstance(destination, TableOptions):
        from towpath.writing.checks import violations

        with _as_the_pipelines_fault():
            list(violations(steps.checks, names[0], "t", dict.fromkeys(columns, "c"), "duckdb", date))


def _named_by(filters: Sequence[Filter]) -> list[str]:
    """The columns that come out of the filters whatever else the source has."""
    names: list[str] = []
    for step in filters:
        if step.python or step.select:
            names = list(step.select or [])
        gone = set(map(fold, step.drop or step.rename or []))
        names = [*(name for name in names if fold(name) not in gone), *(step.rename or {}).values(), *(step.add or {})]
    return names


def _check_table(steps: Steps, tables: Sequence[str], columns: Sequence[str], engine: str, date: dt.date) -> None:
    with _as_the_pipelines_fault():
        for table in tables:
            for name in [*table.split("."), *columns]:
                check_length(engine, table, name)
            if engine == "BigQuery":
                check_bigquery_dataset(table.partition(".")[0])
        if engine == "BigQuery":
            for column in columns:
                check_bigquery_column(column)
    for text in filter(None, [*steps.checks.row_conditions, steps.destination.replace_where]):
        condition = Expression(text)
        condition.sql(_DIALECTS[engine], dict.fromkeys(condition.columns, "c"), date)


def _check_tab(destination: TabOptions, tabs: Sequence[str], columns: Sequence[str], kind: Kind) -> None:
    if destination.positions and len(columns) > len(destination.positions):
        raise ConfigError(f"`destination.range` is {destination.range}, which has no room for {len(columns)} columns.")
    if kind.slug == "excel-workbook":
        from towpath.connectors.excel.workbook import check_tab_name

        with _as_the_pipelines_fault():
            for tab in tabs:
                check_tab_name(tab)


@contextmanager
def _as_the_pipelines_fault() -> Iterator[None]:
    """A run cannot tell whether a name came from the data or from the pipeline. Here it came from the pipeline."""
    try:
        yield
    except DataError as error:
        raise ConfigError(str(error), error.detail) from None
