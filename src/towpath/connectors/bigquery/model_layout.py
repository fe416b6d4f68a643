"""A BigQuery table's partitioning, clustering and columns."""

from collections.abc import Sequence
from typing import Any

from google.cloud.bigquery import SchemaField

from towpath.dataform.actions import Action
from towpath.values.names import fold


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
