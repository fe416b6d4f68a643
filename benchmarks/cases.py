"""What is raced. A case is made from a scene and a number of rows."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import quote

import duckdb
import pyarrow as pa
import yaml
from data import CUSTOMERS, INVOICES, KEYWORDS, ORDERS
from measure import Case, Contender

from support import servers, warehouses

TOWPATH = [servers.BIN / "towpath", "run", "job.yaml", "--blocks", "blocks.yaml"]


class Scene(ExitStack):
    """A case's folder, and the servers that it asks for."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    @cached_property
    def postgres(self):
        """With the settings that it is installed with, but for room to write without checkpoints."""
        return warehouses.Postgres(self.enter_context(servers.postgres_server("max_wal_size=8GB")))

    @property
    def url(self):
        return f"postgresql://postgres:{quote(servers.PASSWORD, '')}@127.0.0.1:{self.postgres.port}/postgres"

    @property
    def psql(self):
        return f"{servers.program('initdb').resolve().with_name('psql')} {self.url} -c"

    def destination(self, kind):
        """Its place in dlt's words, the warehouse, and a way to empty it."""
        path = self.folder / "warehouse.duckdb"
        warehouse = self.postgres if kind == "postgres" else warehouses.DuckDb(path)

        def reset():
            path.unlink(missing_ok=True)
            shutil.rmtree(self.folder / "dlt-work", ignore_errors=True)
            if kind == "postgres":
                warehouse.sql("DROP SCHEMA IF EXISTS raw, _towpath CASCADE; CHECKPOINT")

        return {kind: self.url if kind == "postgres" else str(path)}, warehouse, reset

    def describe(self, pipeline, **blocks):
        (self.folder / "job.yaml").write_text(yaml.safe_dump(pipeline))
        (self.folder / "blocks.yaml").write_text(yaml.safe_dump(blocks))


def peer(job, reader=None):
    command = [Path(sys.prefix, "peer/bin/python"), Path(__file__).with_name("peer.py")]
    given, name = json.dumps(job | {"reader": reader}), "dlt + pyarrow" if reader == "pyarrow" else "dlt"
    return Contender(name, [*command, "flow", given], alone=Contender(f"{name}, no Prefect", [*command, "bare", given]))


def into(table="t", mode="replace"):
    return {"destination": {"database": "warehouse", "table": f"raw.{table}", "mode": mode}}


def summed(warehouse, shape, tables=("t",)):
    rows = " UNION ALL ".join(f"SELECT {shape.summed} FROM raw.{table}" for table in tables)
    return lambda: warehouse.sql(f"SELECT count(*), sum({shape.summed}) FROM ({rows}) AS landed")[0]


def reading(shape):
    return {
        "columns": [{"name": name, "type": type} for name, (type, _) in shape.columns.items()],
        "filters": [{"drop": list(shape.dropped)}] if shape.dropped else [],
        "format": {"encoding": shape.encoding},
    }


def csv_contenders(shape, scene, place, floor):
    """dlt's own reader takes only UTF-8 without a download."""
    job = {"folder": str(scene.folder / "landing"), "dropped": shape.dropped, "into": place}
    job |= {"columns": shape.kept, "encoding": shape.encoding}
    own = [peer(job)] if shape.encoding == "utf-8" else []
    return [Contender("towpath", TOWPATH), *own, peer(job, "pyarrow"), floor]


def arrow_floor(shape, scene, rows, out):
    def prepare():
        typed = ", ".join(f"{name}::{type.replace('integer', 'bigint')} AS {name}" for name, type in shape.kept.items())
        batches = duckdb.sql(f"SELECT {typed} FROM ({shape.query(0, rows)})").to_arrow_reader(122_880)
        with pa.ipc.new_stream(scene.folder / "rows.arrow", batches.schema) as file:
            for batch in batches:
                file.write(batch)

    return Contender("floor", [sys.executable, Path(__file__).with_name("floor.py"), "rows.arrow", out], prepare)


def postgres_floor(scene):
    def prepare():
        subprocess.run(TOWPATH, cwd=scene.folder, check=True, capture_output=True)
        scene.postgres.sql("CREATE TABLE public.shape (LIKE raw.t)")
        subprocess.run(f"{scene.psql} 'COPY raw.t TO STDOUT BINARY' > rows", cwd=scene.folder, check=True, shell=True)

    load = "CREATE SCHEMA raw; CREATE TABLE raw.t (LIKE public.shape); COPY raw.t FROM STDIN BINARY"
    return Contender("floor", ["sh", "-c", f"{scene.psql} '{load}' < rows"], prepare)


def from_csv(shape, files, kind, scene, rows):
    (scene.folder / "landing").symlink_to(shape.files(rows, files))
    place, warehouse, reset = scene.destination(kind)
    scene.describe(
        {"flow": "load-files", "source": {"store": "landing"}} | reading(shape) | into(),
        landing={"type": "local-file-system", "basepath": "landing"},
        warehouse=warehouse.block,
    )
    floor = postgres_floor(scene) if kind == "postgres" else arrow_floor(shape, scene, rows, "warehouse.duckdb")
    return Case(csv_contenders(shape, scene, place, floor), reset, summed(warehouse, shape), shape.expected(rows))


def into_mysql(shape, start, local_infile, scene, rows):
    """The floor is LOAD DATA, by the command-line client, of an unpacked CSV file into a table of the same types."""
    warehouse = warehouses.MariaDb(scene.enter_context(start(scene.folder, log_size="1G")))
    warehouse.sql(f"SET GLOBAL local_infile = {local_infile}")
    (scene.folder / "landing").symlink_to(shape.files(rows, 1))
    scene.describe(
        {"flow": "load-files", "source": {"store": "landing"}} | reading(shape) | into(),
        landing={"type": "local-file-system", "basepath": "landing"},
        warehouse=warehouse.block,
    )

    def prepare():
        subprocess.run(TOWPATH, cwd=scene.folder, check=True, capture_output=True)
        warehouse.sql("CREATE TABLE mysql.shape LIKE raw.t")
        duckdb.sql(f"COPY (SELECT {', '.join(shape.kept)} FROM ({shape.query(0, rows)})) TO '{scene.folder}/rows.csv'")

    load = (
        "SET GLOBAL local_infile = ON; CREATE DATABASE raw; CREATE TABLE raw.t LIKE mysql.shape; "
        "LOAD DATA LOCAL INFILE 'rows.csv' INTO TABLE raw.t CHARSET utf8mb4 FIELDS TERMINATED BY ',' IGNORE 1 LINES; "
        f"SET GLOBAL local_infile = {local_infile}"
    )
    login = ["--no-defaults", "-h127.0.0.1", f"-P{warehouse.port}", "-uetl", f"-p{servers.PASSWORD}"]
    floor = Contender("floor", [servers.program("mariadb"), *login, "--local-infile", "-e", load], prepare)
    reset = partial(warehouse.sql, "DROP DATABASE IF EXISTS raw")
    return Case([Contender("towpath", TOWPATH), floor], reset, summed(warehouse, shape), shape.expected(rows))


def by_routes(shape, files, scene, rows):
    case = from_csv(shape, files, "duckdb", scene, rows)
    pipeline = {"flow": "route-files", "source": {"store": "landing"}}
    (scene.folder / "job.yaml").write_text(
        yaml.safe_dump(pipeline | {"routes": [{"match": "gz$"} | reading(shape) | into(mode="append")]})
    )
    return case


def to_parquet(shape, files, scene, rows):
    case, out = from_csv(shape, files, "duckdb", scene, rows), scene.folder / "out"
    scene.describe(
        {"flow": "load-files", "source": {"store": "landing"}, "destination": {"store": "out", "path": "t.parquet"}}
        | reading(shape),
        landing={"type": "local-file-system", "basepath": "landing"},
        out={"type": "local-file-system", "basepath": "out"},
    )

    def reset():
        case.reset()
        shutil.rmtree(out, ignore_errors=True)

    def landed():
        return duckdb.sql(f"SELECT count(*), sum({shape.summed}) FROM '{out}/**/*.parquet'").fetchall()[0]

    floor = arrow_floor(shape, scene, rows, "out/t.parquet")
    return Case(csv_contenders(shape, scene, {"filesystem": str(out)}, floor), reset, landed, case.expected)


def from_postgres(shape, count, kind, scene, rows):
    tables = [f"t{number}" for number in range(count)]
    types = {"string": "text", "integer": "bigint", "datetime": "timestamp"}
    columns = ", ".join(f"{name} {types.get(type, type)}" for name, (type, _) in shape.columns.items())
    with scene.postgres.connect() as connection:
        connection.execute("CREATE SCHEMA source")
        for number, table in enumerate(tables):
            file = scene.folder / "rows.csv"
            duckdb.sql(f"COPY ({shape.query(rows * number // count, rows * (number + 1) // count)}) TO '{file}'")
            connection.execute(f"CREATE TABLE source.{table} ({columns})")
            with (
                connection.cursor().copy(f"COPY source.{table} FROM STDIN CSV HEADER") as copy,
                file.open("rb") as text,
            ):
                shutil.copyfileobj(text, copy)
        connection.execute("VACUUM FREEZE ANALYZE")
    place, warehouse, reset = scene.destination(kind)
    source = {"database": "origin", "tables": [f"source.{table}" for table in tables]}
    scene.describe(
        {"flow": "copy-query", "source": source} | into("{table}"),
        origin=scene.postgres.block,
        warehouse=warehouse.block,
    )
    racing = [Contender("towpath", TOWPATH), peer({"database": scene.url, "into": place})]
    if kind == "postgres":
        create = "; ".join(["CREATE SCHEMA raw", *(f"CREATE TABLE raw.{each} (LIKE source.{each})" for each in tables)])
        pipes = [
            f"{scene.psql} 'COPY source.{each} TO STDOUT BINARY' | {scene.psql} 'COPY raw.{each} FROM STDIN BINARY'"
            for each in tables
        ]
        racing.append(Contender("floor", ["sh", "-c", " && ".join([f"{scene.psql} '{create}'", *pipes])]))
    return Case(racing, reset, summed(warehouse, shape, tables), shape.expected(rows))


LARGE = 10_000_000
INPUTS = {"customers": (CUSTOMERS, 1), "customers-8": (CUSTOMERS, 8), "invoices": (INVOICES, 1)}
CASES = {
    **{f"{name}-duckdb": (partial(from_csv, *each, "duckdb"), LARGE) for name, each in INPUTS.items()},
    **{f"{name}-postgres": (partial(from_csv, *each, "postgres"), LARGE) for name, each in INPUTS.items()},
    **{f"{name}-parquet": (partial(to_parquet, *each), LARGE) for name, each in INPUTS.items()},
    **{
        f"customers-{name}{suffix}": (partial(into_mysql, CUSTOMERS, start, local_infile), 5_000_000)
        for name, start in {"mariadb": servers.mariadb_server, "mysql": servers.mysql_server}.items()
        for suffix, local_infile in {"": "ON", "-inserts": "OFF"}.items()
    },
    "postgres-postgres": (partial(from_postgres, KEYWORDS, 1, "postgres"), LARGE),
    "postgres-duckdb": (partial(from_postgres, ORDERS, 1, "duckdb"), LARGE),
    "small-tables": (partial(from_postgres, ORDERS, 50, "postgres"), 50_000),
    "small-files": (partial(by_routes, CUSTOMERS, 1_000), 100_000),
}
