"""Google's own SQL analyser, which refuses what the emulator lets pass."""

import re
from functools import cache

from zetasql.api import Analyzer, CatalogBuilder, TableBuilder
from zetasql.types import AnalyzerOptions, LanguageOptions, ProductMode, TypeKind, ZetaSQLBuiltinFunctionOptions

KINDS = {"INTEGER": "INT64", "FLOAT": "DOUBLE", "FLOAT64": "DOUBLE", "BOOLEAN": "BOOL"}


@cache
def language():
    options = LanguageOptions.maximum_features()
    options.product_mode = ProductMode.PRODUCT_EXTERNAL
    options.supported_statement_kinds = []
    return options


def analyse(script, schema_of):
    """Raises unless every statement is valid GoogleSQL, given each table's fields."""
    catalog = CatalogBuilder("bigquery").with_builtin_functions(
        ZetaSQLBuiltinFunctionOptions(language_options=language())
    )
    for name in set(re.findall(r"`((?:[\w-]+\.)?\w+\.[^`]+)`", script)):
        if fields := schema_of(name):
            table = TableBuilder(name)
            for field in fields:
                table.add_column(field.name, TypeKind[f"TYPE_{KINDS.get(field.field_type, field.field_type)}"])
            catalog.add_table(table.build())
    analyzer = Analyzer(AnalyzerOptions(language_options=language()), catalog.build())
    for statement in script.split(";\n"):
        if not statement.startswith("SET @@"):  # BigQuery's own variables are unknown to the analyser
            analyzer.analyze_statement(statement)
