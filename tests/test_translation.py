"""BigQuery's SQL on DuckDB. The expected values are those of ZetaSQL, Google's reference evaluator."""

import duckdb
import pytest

from towpath.dataform.translation import Translator
from towpath.errors import DataError

MEANINGS = {
    "1 / 0": "an error",
    "CAST(CAST('2.5' AS FLOAT64) AS INT64)": "3",
    "CAST('2.5' AS INT64)": "an error",
    "SAFE_CAST('2.5' AS INT64)": None,
    "SAFE_CAST('yes' AS BOOL)": None,
    "SAFE_CAST('2026/01/05' AS DATE)": None,
    "CAST('1.23456' AS NUMERIC)": "1.23456",
    "CAST(NUMERIC '1.50' AS STRING)": "1.5",
    "CAST(CAST('1' AS FLOAT64) AS STRING)": "1",
    "SUBSTR('abcdef', 0, 2)": "ab",
    "SUBSTR('abcdef', -9, 2)": "ab",
    "TRIM(' \\ta ')": "a",
    "SPLIT('a,b')[OFFSET(5)]": "an error",
    "[1,2][SAFE_OFFSET(-1)]": None,
    "'a_b' LIKE 'a\\\\_b'": "true",
    "EXTRACT(WEEK FROM DATE '2026-01-03')": "0",
    "EXTRACT(DAYOFWEEK FROM DATE '2026-01-04')": "1",
    "DATE_ADD(DATE '2026-01-31', INTERVAL 1 MONTH)": "2026-02-28",
    "DATE_TRUNC(DATE '2026-01-07', MONTH)": "2026-01-01",
    "TIMESTAMP_MICROS(1767225600000000)": "2026-01-01 00:00:00+00",
    "UNIX_SECONDS(TIMESTAMP '2026-01-05 00:00:00.9')": "1767571200",
    "FORMAT_TIMESTAMP('%F %H', TIMESTAMP '2026-01-05 23:00:00', 'Asia/Tokyo')": "2026-01-06 08",
    "PARSE_TIMESTAMP('%Y-%m-%d %H:%M:%S', '2026-01-05 09:02:03', 'Asia/Tokyo')": "2026-01-05 00:02:03+00",
    "(SELECT COUNTIF(x > 5) FROM UNNEST([1]) x WHERE FALSE)": "0",
    "(SELECT ARRAY_AGG(x ORDER BY x DESC LIMIT 1)[OFFSET(0)] FROM UNNEST([1, 2]) x)": "2",
    "GREATEST(1, NULL)": None,
    "30 * 24 * 60 * 60 * 1000": "2592000000",
    "DATE_FROM_UNIX_DATE(1)": "1970-01-02",
    "EXTRACT(WEEK(MONDAY) FROM DATE '2023-01-01')": "0",
    "DATE_DIFF(TIMESTAMP '2026-01-06 01:00:00', TIMESTAMP '2026-01-05 02:00:00', DAY)": "0",
    "DATE_DIFF(DATE '2026-01-06', DATE '2026-01-05', DAY)": "1",
    "(SELECT ARRAY_AGG(x IGNORE NULLS ORDER BY x LIMIT 1)[SAFE_OFFSET(0)] FROM UNNEST([NULL, 2]) x)": "2",
}


def result_of(script):
    *first, last = Translator(lambda _: ["taken"]).script(script)
    with duckdb.connect() as connection:
        connection.execute(";".join(["SET TimeZone = 'UTC'", *first]))
        try:
            return connection.sql(f"SELECT ({last})::VARCHAR").fetchall()[0][0]
        except duckdb.ConversionException, duckdb.InvalidInputException:
            return "an error"


def test_expressions_keep_their_meaning():
    assert {sql: result_of(f"SELECT {sql}") for sql in MEANINGS} == {
        sql: {"1.23456": "1.234560000"}.get(value, value) for sql, value in MEANINGS.items()
    }


def test_variables_and_temporary_functions():
    script = """DECLARE a, b INT64 DEFAULT 2; DECLARE s DEFAULT STRUCT(5 AS n); SET b = a + 1;
    CREATE TEMP FUNCTION twice(x INT64) AS (x * 2); SELECT twice(b) + s.n"""
    assert result_of(script) == "11"


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("IF TRUE THEN SELECT 1; END IF", "IF TRUE THEN"),
        ("SELECT FARM_FINGERPRINT('a')", "FARM_FINGERPRINT"),
        ("SELECT SAFE.PARSE_DATE('%Y', 'a')", "SAFE"),
        ("SELECT * FROM `p.d.events_*`", "events_"),
        ("SELECT * FROM d.INFORMATION_SCHEMA.TABLES", "INFORMATION_SCHEMA"),
        ("SELECT CAST(1 AS BIGNUMERIC)", "BIGNUMERIC"),
        ("DECLARE taken DEFAULT 1; SELECT taken FROM d.t", "both a variable and a column"),
    ],
)
def test_what_would_mean_something_else_is_refused(sql, words):
    with pytest.raises(DataError, match=words):
        result_of(sql)
