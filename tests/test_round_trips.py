"""Random tables, through each source and each destination."""

import datetime as dt
import random
from decimal import Decimal

import pytest

TEXTS = [
    "",
    " ",
    "NULL",
    "\\N",
    "\\.",
    "a\tb",
    "a\nb\r\n",
    '"',
    "'",
    ",",
    "\\",
    "\ufeffx",
    "例😀",
    "=1",
    "0070",
    "%s",
    ":x",
]
EPOCH = dt.datetime(1970, 1, 1)
# Each column's type in PostgreSQL, DuckDB, MariaDB and BigQuery.
TYPES = {
    "id": ("bigint", "BIGINT", "bigint", "INT64"),
    "n": ("bigint", "BIGINT", "bigint", "INT64"),
    "f": ("float8", "DOUBLE", "double", "FLOAT64"),
    "x": ("numeric(38,9)", "DECIMAL(38,9)", "decimal(38,9)", "NUMERIC"),
    "s": ("varchar(99)", "VARCHAR", "varchar(99) CHARSET utf8mb4", "STRING"),
    "b": ("bytea", "BLOB", "blob", "BYTES"),
    "yes": ("boolean", "BOOLEAN", "boolean", "BOOL"),
    "d": ("date", "DATE", "date", "DATE"),
    "tm": ("time", "TIME", "time(6)", "TIME"),
    "wall": ("timestamp", "TIMESTAMP", "datetime(6)", "DATETIME"),
    "instant": ("timestamptz", "TIMESTAMPTZ", "timestamp(6) NULL", "TIMESTAMP"),
}
KINDS = {"Postgres": 0, "Redshift": 0, "DuckDb": 1, "MariaDb": 2, "BigQuery": 3}


def random_rows(seed, count=60):
    pick = random.Random(seed)

    def moment(first, last):
        return EPOCH + dt.timedelta(days=pick.randint(first, last), microseconds=pick.randrange(86_400_000_000))

    for id in range(count):
        values = [
            pick.choice([-(2**63) + 1, 2**63 - 1, 2**53 + 1, pick.randint(-99, 99)]),
            pick.choice([0.1, 1 / 3, 1e-300, 1.7976931348623157e308, pick.uniform(-1e9, 1e9)]),
            Decimal(f"{pick.randrange(-(10 ** pick.randint(1, 28)), 10 ** pick.randint(1, 28))}e-9"),
            "".join(pick.choices(TEXTS, k=pick.randint(1, 3))),
            pick.randbytes(pick.randint(0, 5)),
            pick.random() < 0.5,
            moment(-300_000, 2_900_000).date(),
            moment(0, 0).time(),
            moment(-300_000, 2_900_000),
            moment(1, 24_000).replace(tzinfo=dt.UTC),
        ]
        yield (id, *(None if pick.random() < 0.2 else value for value in values))


def literal(value, type, kind):
    if value is None or isinstance(value, bool):
        return (
            f"CAST({'NULL' if value is None else value} AS {type})" if kind != 2 else str(value).replace("None", "NULL")
        )
    if isinstance(value, bytes | str):
        digits = (value.encode() if isinstance(value, str) else value).hex()
        sql = f"decode('{digits}', 'hex')" if kind == 0 else f"{'FROM_HEX' if kind == 3 else 'unhex'}('{digits}')"
        as_text = ["convert_from({}, 'UTF8')", "decode({})", "{}", "SAFE_CONVERT_BYTES_TO_STRING({})"][kind]
        return as_text.format(sql) if isinstance(value, str) else sql
    text = format(value, "f") if isinstance(value, Decimal) else str(value)
    return f"'{text.removesuffix('+00:00')}'" if kind == 2 else f"CAST('{text}' AS {type})"


def fill(origin, rows):
    kind = KINDS[type(origin).__name__]
    types = [each[kind] for each in TYPES.values()]
    origin.sql(f"CREATE TABLE {{s}}.t ({', '.join(map(' '.join, zip(TYPES, types, strict=True)))})")
    values = (", ".join(literal(*pair, kind) for pair in zip(row, types, strict=True)) for row in rows)
    origin.sql(f"INSERT INTO {{s}}.t VALUES ({'), ('.join(values)})")


@pytest.mark.parametrize(
    ("origin", "warehouse"),
    [
        *(("postgres", each) for each in ("postgres", "duckdb", "redshift", "bigquery")),
        *((each, "postgres") for each in ("duckdb", "mariadb", "redshift", "bigquery")),
        ("mariadb", "duckdb"),
        ("duckdb", "duckdb"),
    ],
    indirect=True,
)
def test_every_value_arrives_as_it_left(project, origin, warehouse, request):
    rows = list(random_rows(request.node.name))
    fill(origin, rows)
    project.copy(origin, {"table": "{s}.t"}, timezone="Asia/Tokyo")
    project.run()
    assert warehouse.rows() == rows
    project.copy(origin, {"table": "{s}.t"}, "merge", {"key": "id"}, filters=[{"where": "id >= 0"}])
    assert project.run().counts == (60, 60, 0, 0)
    assert warehouse.rows() == rows


@pytest.mark.parametrize("path", ["a.csv", "a.tsv.gz", "a.jsonl.zst", "a.csv.bz2", "a.parquet"])
def test_an_exported_file_loads_back_the_same(project, origin, warehouse, path):
    rows = list(random_rows(path))
    fill(origin, rows)
    kind = path.split(".")[1].replace("tsv", "csv")
    file = {"store": "landing", "path": path} | ({"read_by": "programs"} if kind == "csv" else {})
    project.copy(origin, {"table": "{s}.t"}, destination=file, timezone="Asia/Tokyo")
    project.run()
    types = [
        "integer",
        "integer",
        "float",
        "decimal(38,9)",
        "string",
        "bytes",
        "boolean",
        "date",
        "time",
        "datetime",
        "timestamp",
    ]
    columns = [{"name": name, "type": type} for name, type in zip(TYPES, types, strict=True)]
    columns[5]["format"] = "base64"
    project.pipeline(columns=columns, format={"type": kind})
    project.run()
    assert warehouse.rows() == rows
