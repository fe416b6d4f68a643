"""A BigQuery table's partitioning, clustering, options and descriptions, as a model gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.cloud.bigquery import SchemaField

from towpath.databases.bigquery_session import BigQuerySession
from towpath.models.actions import Action


def layout(model: Action) -> str:
    partition, cluster = model.options.get("partitionBy"), ", ".join(model.options.get("clusterBy", []))
    return f"PARTITION BY {partition} " * bool(partition) + f"CLUSTER BY {cluster}" * bool(cluster)


def options(model: Action) -> str:
    given = model.options
    settings = {
        "partition_expiration_days": given.get("partitionBy") and given.get("partitionExpirationDays"),
        "require_partition_filter": given.get("partitionBy") and given.get("requirePartitionFilter"),
        **given.get("additionalOptions", {}),
    }
    listing = ", ".join(f"{name} = {value}" for name, value in settings.items() if value)
    return listing and f"OPTIONS({listing})"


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


def describe(session: BigQuerySession, action: Action) -> None:
    given = action.descriptor
    labels = {**given.get("bigqueryLabels", {}), **action.options.get("labels", {})}
    if not (given or labels) or not (table := session.get("table", session.table)):
        return
    columns = {tuple(each["path"]): each for each in given.get("columns", [])}
    changes = {
        "description": given.get("description"),
        "labels": labels,
        "schema": columns and [_described(field.to_api_repr(), (), columns) for field in table.schema],
    }
    for name in (changed := [name for name, value in changes.items() if value]):
        setattr(table, name, changes[name])
    if changed:
        session.update(table, changed)


def _described(
    field: dict[str, Any], within: tuple[str, ...], columns: Mapping[tuple[str, ...], Any]
) -> dict[str, Any]:
    given = columns.get(path := (*within, field["name"]), {})
    more = {
        "description": given.get("description"),
        "policyTags": given.get("bigqueryPolicyTags") and {"names": given["bigqueryPolicyTags"]},
        "fields": [_described(each, path, columns) for each in field.get("fields", [])],
    }
    return field | {name: value for name, value in more.items() if value}
