"""towpath beside dlt, whole process against whole process, with every result verified."""

import argparse
import fnmatch
import json
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import duckdb
import yaml
from data import CUSTOMERS, ORDERS
from measure import Case, Contender

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))

from support import servers  # noqa: E402

TOWPATH = [servers.BIN / "towpath", "run", "job.yaml", "--blocks", "blocks.yaml"]


def peers(job):
    command = [sys.executable, HERE / "peer.py"]
    return [
        Contender(name, [*command, how, json.dumps(job)])
        for name, how in [("dlt", "flow"), ("dlt, no Prefect", "bare")]
    ]


def describe(folder, pipeline, **blocks):
    destination = {"database": "warehouse", "table": "raw.t", "mode": "replace"}
    (folder / "job.yaml").write_text(yaml.safe_dump(pipeline | {"destination": destination}))
    (folder / "blocks.yaml").write_text(yaml.safe_dump(blocks))


def files_pipeline(shape):
    return {
        "flow": "load-files",
        "source": {"store": "landing"},
        "columns": [{"name": name, "type": type} for name, (type, _) in shape.columns.items()],
        "filters": [{"drop": list(shape.dropped)}] if shape.dropped else [],
    }


def csv_to_duckdb(shape, files, folder, rows):
    (folder / "landing").symlink_to(shape.files(rows, files))
    path = folder / "warehouse.duckdb"
    describe(
        folder,
        files_pipeline(shape),
        landing={"type": "local-file-system", "basepath": "landing"},
        warehouse={"type": "duckdb-database", "path": str(path)},
    )

    def reset():
        path.unlink(missing_ok=True)
        shutil.rmtree(folder / "dlt-work", ignore_errors=True)

    def landed():
        with duckdb.connect(path) as connection:
            return connection.sql(f"SELECT count(*), sum({shape.summed}) FROM raw.t").fetchall()[0]

    job = {"folder": str(folder / "landing"), "dropped": shape.dropped, "duckdb": str(path)}
    return Case([Contender("towpath", TOWPATH), *peers(job)], reset, landed, shape.expected(rows))


CASES = {
    "customers-duckdb": partial(csv_to_duckdb, CUSTOMERS, 1),
    "customers-duckdb-8-files": partial(csv_to_duckdb, CUSTOMERS, 8),
    "orders-duckdb": partial(csv_to_duckdb, ORDERS, 1),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default="*", help=f"a glob over: {', '.join(CASES)}")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(servers.prefect_server(home))
        os.environ.update(servers.OFFLINE, PREFECT_HOME=str(home), PREFECT_API_URL=f"{url}/api")
        for name in fnmatch.filter(CASES, options.cases):
            with tempfile.TemporaryDirectory() as folder:
                case = CASES[name](Path(folder), options.rows)
                case.race(folder, options.rounds)
            print(f"{name}, {options.rows:,} rows")
            for each in case.contenders:
                spread = f"{min(each.seconds):.1f}-{max(each.seconds):.1f}"
                ratio = each.median / case.contenders[0].median
                print(
                    f"  {each.name:18}{each.median:6.2f} s ({spread})  {ratio:5.2f}x  {each.megabytes:5} MB", flush=True
                )


if __name__ == "__main__":
    main()
