"""A BigQuery model's partitioning, clustering, options and descriptions.

Dataform replaces a table, which leaves it only what the model gives. A table that is refilled in place would keep the
rest, so that is removed here.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from google.cloud.bigquery import SchemaField

from towpath.connectors.bigquery.destination import BigQuerySession
from towpath.dataform.actions import Action
from towpath.values.names import fold

_Columns = dict[tuple[str, ...], Any]  # what a model says of each column, by its path
DEFINITION = "towpath_definition"  # a materialized view's label, which holds a digest of its SQL
_PARTITION_EXPIRY = "partition_expiration_days"
_DAY_MS = 86_400_000
_API_NAMES = {"friendly_name": "friendlyName", "max_staleness": "maxStaleness"}


def _settings(model: Action) -> dict[str, Any]:
    given = model.options
    settings = {
        _PARTITION_EXPIRY: given.get("partitionBy") and given.get("partitionExpirationDays"),
        "require_partition_filter": given.get("partitionBy") and given.get("requirePartitionFilter"),
        **given.get("additionalOptions", {}),
    }
    return {name.lower(): value for name, value in settings.items() if value}


def _clause(settings: Mapping[str, Any]) -> str:
    return f"OPTIONS({', '.join(f'{name} = {value}' for name, value in settings.items())})" if settings else ""


def options(model: Action) -> str:
    return _clause(_settings(model))


def _alter(session: BigQuerySession, settings: Mapping[str, Any]) -> None:
    if settings:
        session.jobs.query(f"ALTER TABLE {session.table} SET {_clause(settings)}")


def _partition_days(table: Any) -> float | None:
    expiry = table.time_partitioning and table.time_partitioning.expiration_ms
    return expiry / _DAY_MS if expiry else None


def _defaults(session: BigQuerySession, table: Any) -> dict[str, Any]:
    """The expiries that the table has, with the values that its dataset would give a new table."""
    defaults: dict[str, Any] = {}
    if _partition_days(table) or table.expires:
        dataset = session.get("dataset", f"{table.project}.{table.dataset_id}")
        of_partitions, of_table = dataset.default_partition_expiration_ms, dataset.default_table_expiration_ms
        if _partition_days(table):
            defaults[_PARTITION_EXPIRY] = of_partitions / _DAY_MS if of_partitions else "NULL"
        if table.expires:
            later = f"TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL {of_table} MILLISECOND)"
            inherits = of_table and not (table.time_partitioning and of_partitions)
            defaults["expiration_timestamp"] = later if inherits else "NULL"
    return defaults


def lengthen_partition_expiry(session: BigQuerySession, model: Action, table: Any) -> None:
    """Do this before inserting, since a row older than the expiry vanishes at once.

    A shorter expiry deletes rows, and so waits until the table is published.
    """
    if days := _partition_days(table):
        wanted = _settings(model).get(_PARTITION_EXPIRY) or _defaults(session, table)[_PARTITION_EXPIRY]
        try:
            if float(wanted) <= days:
                return
        except ValueError:  # NULL, or an expression that may come to less than the present expiry
            wanted = "NULL"
        _alter(session, {_PARTITION_EXPIRY: wanted})


def reset_options(session: BigQuerySession, model: Action) -> None:
    """Leave a rebuilt table or materialized view only the options, labels and descriptions that its model gives."""
    table, settings = session.get("table", session.table), _settings(model)
    if model.kind != "view":  # a materialized view is rebuilt when its options change
        removed = {name: "NULL" for name, key in _API_NAMES.items() if table.to_api_repr().get(key)}
        _alter(session, removed | _defaults(session, table) | settings)
    changes: dict[str, Any] = {}
    if table.description and not (model.descriptor.get("description") or "description" in settings):
        changes["description"] = None
    if "labels" not in settings and (stale := set(table.labels) - {*_labels(model), DEFINITION}):
        changes["labels"] = dict.fromkeys(stale)
    fields = [field.to_api_repr() for field in table.schema]
    if (kept := [_undescribed(field, (), _columns(model)) for field in fields]) != fields:
        changes["schema"] = kept
    _update(session, table, changes)


def describe(session: BigQuerySession, action: Action) -> None:
    if not (action.descriptor or _labels(action)) or not (table := session.get("table", session.table)):
        return
    columns = _columns(action)
    changes = {
        "description": action.descriptor.get("description"),
        "labels": _labels(action),
        "schema": columns and [_described(field.to_api_repr(), (), columns) for field in table.schema],
    }
    _update(session, table, {name: value for name, value in changes.items() if value})


def _labels(action: Action) -> dict[str, str]:
    return {**action.descriptor.get("bigqueryLabels", {}), **action.options.get("labels", {})}


def _columns(action: Action) -> _Columns:
    return {tuple(each["path"]): each for each in action.descriptor.get("columns", [])}


def _update(session: BigQuerySession, table: Any, changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        setattr(table, name, value)
    if changes:
        session.update(table, list(changes))


def _undescribed(field: dict[str, Any], within: tuple[str, ...], columns: _Columns) -> dict[str, Any]:
    """Return the field without the descriptions that the model does not give. Its policy tags stay."""
    path, field = (*within, field["name"]), dict(field)
    if field.get("description") and not columns.get(path, {}).get("description"):
        field["description"] = ""
    if "fields" in field:
        field["fields"] = [_undescribed(each, path, columns) for each in field["fields"]]
    return field


def _described(field: dict[str, Any], within: tuple[str, ...], columns: _Columns) -> dict[str, Any]:
    given = columns.get(path := (*within, field["name"]), {})
    more = {
        "description": given.get("description"),
        "policyTags": given.get("bigqueryPolicyTags") and {"names": given["bigqueryPolicyTags"]},
        "fields": [_described(each, path, columns) for each in field.get("fields", [])],
    }
    return field | {name: value for name, value in more.items() if value}


def layout(model: Action) -> str:
    partition, cluster = model.options.get("partitionBy"), ", ".join(model.options.get("clusterBy", []))
    clauses = {"PARTITION BY": partition, "CLUSTER BY": cluster}
    return " ".join(f"{words} {value}" for words, value in clauses.items() if value)


def has_layout_of(old: Any, new: Any, *, columns: bool) -> bool:
    def shape(table: Any) -> list[object]:
        by_time = table.time_partitioning and (table.time_partitioning.type_, table.time_partitioning.field)
        fields = _types(table.schema) if columns else None
        return [table.table_type, by_time, table.range_partitioning, table.clustering_fields, fields]

    return bool(old) and shape(old) == shape(new)


def _types(fields: Sequence[SchemaField]) -> list[object]:
    return [
        (each.name, each.field_type, each.mode == "REPEATED", each.precision, _types(each.fields)) for each in fields
    ]


def field_names(field: SchemaField) -> list[object]:
    """The names of a STRUCT's fields, in order and at every depth."""
    return [(fold(each.name), field_names(each)) for each in field.fields]
