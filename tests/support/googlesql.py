"""Google's own SQL analyser, which refuses what the emulator lets pass."""

import re
from functools import cache

from zetasql.api import Analyzer, CatalogBuilder, TableBuilder
from zetasql.core.exceptions import ServerError
from zetasql.types import AnalyzerOptions, LanguageOptions, ProductMode, TypeKind, ZetaSQLBuiltinFunctionOptions

KINDS = {"INTEGER": "INT64", "FLOAT": "DOUBLE", "FLOAT64": "DOUBLE", "BOOLEAN": "BOOL"}
# The analyser sees one statement, so it knows no variable or temporary table, nor what only BigQuery has.
BEYOND_ONE_STATEMENT = re.compile(
    r"^(SET|DECLARE|IF|CALL BQ|BEGIN BEGIN|EXCEPTION|CREATE OR REPLACE TABLE \S+ COPY)"
    "|not found: towpath_new_rows|Unrecognized name: (since|mark)"
)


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
        try:
            analyzer.analyze_statement(statement)
        except ServerError as error:
            if not BEYOND_ONE_STATEMENT.search(f"{statement} {error}"):
                raise
