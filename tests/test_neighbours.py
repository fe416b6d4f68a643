"""Loads that share a server with other runs, with a role's limits, and with replication."""

import datetime as dt
import threading
import time
import uuid
from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from filelock import FileLock

from support import warehouses
from support.servers import PASSWORD, wait_until
from support.web import PrefectApi
from towpath.config.files import read_pipeline
from towpath.core.batch import Batch, Place
from towpath.core.state import Checkpoint, Plan, RunInfo


@pytest.fixture
def new_database(project, postgres):
    """One that towpath has never loaded, as the project's warehouse."""
    postgres.sql("CREATE DATABASE {s}")
    project.warehouse = database = warehouses.Postgres(postgres.port, postgres.schema)
    project.add_blocks(**database.blocks)
    return database


@pytest.fixture
def job_of(project, monkeypatch):
    from towpath.blocks.resolve import adapter
    from towpath.core.connector import Adapters
    from towpath.sources.files.source import FileSource

    def make(run_id, name="job"):
        monkeypatch.setenv("TOWPATH_BLOCKS", "blocks.yaml")
        pipeline = read_pipeline(project.folder / f"deployments/{name}.yaml")
        return FileSource(pipeline, RunInfo(name, str(run_id), dt.date.today()), Adapters(adapter))

    return make


@contextmanager
def loading(job, id):
    """A load of one row, which is under way during the block."""
    with job.open_writer(Plan(job.destination.state())) as writer:
        writer.write(Batch(pa.table({"id": [id], "v": ["a"]}), np.arange(1), lambda _: Place("A row"), read=1))
        yield
        writer.commit(Checkpoint())


@pytest.mark.heavy
@pytest.mark.destinations("postgres")
def test_fourteen_runs_that_wait_at_one_table_all_load(project, warehouse, job_of):
    from prefect import flow, task
    from prefect.task_runners import ThreadPoolTaskRunner

    from towpath.tasks.common import STEP
    from towpath.util.retries import with_retries

    project.pipeline("append")
    jobs, tries = [job_of(number) for number in range(14)], []

    def attempt(number):
        tries.append(number)
        with loading(jobs[number], number):  # until all the others have planned, so that each of them is overtaken
            others = len(jobs) - 1 - (warehouse.sql("SELECT COUNT(*) FROM {s}.t")[0][0])
            wait_until(lambda: len(warehouse.sql("SELECT 1 FROM pg_locks WHERE NOT granted")) == others)

    @task(**STEP)
    def load(number):
        with_retries(lambda: attempt(number))

    @flow(task_runner=ThreadPoolTaskRunner(len(jobs)))
    def crowd():
        load.map(range(len(jobs))).result()

    warehouse.create("id bigint, v text")
    crowd()
    assert warehouse.rows("id") == [(number,) for number in range(14)]
    assert max(map(tries.count, tries)) == 14


@pytest.mark.timeout(60)
def test_a_slow_first_load_holds_up_no_other_table_of_its_new_schema(project, new_database, job_of):
    project.pipeline(name="slow", into={"table": f"{new_database.schema}.slow"})
    project.pipeline()
    project.land(a="1,a")
    with loading(job_of("slow", "slow"), 1):
        assert project.run().state == "loaded"


@pytest.mark.heavy
def test_the_time_limits_of_a_postgres_role_are_lifted(project, new_database):
    database = new_database
    database.create("id bigint, v text CHECK (pg_sleep(0.4) IS NOT NULL)")
    database.sql(f"CREATE USER {{s}} SUPERUSER PASSWORD '{PASSWORD}'")
    for limit in ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"):
        database.sql(f"ALTER ROLE {{s}} SET {limit} TO 200")
    database.blocks["warehouse"]["connection_info"]["username"] = database.schema
    project.copy(database, "SELECT 1 AS id, pg_sleep(0.4)::text AS v", filters=[{"where": "id > 0"}])
    with database.connect() as migration:

        def release():
            wait_until(lambda: database.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            time.sleep(0.4)
            migration.execute("COMMIT")

        migration.execute(f"BEGIN; LOCK {database.table}")
        (thread := threading.Thread(target=release)).start()
        result = project.run()
        thread.join()
    assert database.rows() == [(1, "")] and "Trying again" not in result.err


@pytest.mark.parametrize("origin", ["mariadb"], indirect=True)
def test_the_time_limit_of_a_mysql_session_is_lifted(project, origin, warehouse):
    is_mariadb = "MariaDB" in origin.sql("SELECT VERSION()")[0][0]
    limit = "max_statement_time = 0.2" if is_mariadb else "max_execution_time = 200"
    origin.block["connect_args"] = {"init_command": f"SET {limit}"}
    project.copy(origin, "SELECT SLEEP(0.4) AS interrupted")
    project.run()
    assert warehouse.rows() == [(0,)]


@pytest.mark.heavy
@pytest.mark.parametrize(("mode", "is_published_first"), [("replace", True), ("merge", False), ("append", False)])
def test_a_publication_of_all_tables_does_not_stop_the_second_load(project, new_database, mode, is_published_first):
    publish = "CREATE PUBLICATION everything FOR ALL TABLES"
    project.pipeline(mode, {"key": "id"} if mode == "merge" else {})
    project.land(a="1,old")
    if is_published_first:
        new_database.sql(publish)
    project.run()
    if not is_published_first:  # so the tables are as an earlier release made them
        new_database.sql(publish)
    project.land(a="1,newer")
    project.run(*(["--full-refresh"] if mode == "append" else []))
    assert new_database.rows() == [(1, "newer")]
    assert new_database.state("objects", "version") == ([(1,), (2,)] if mode == "merge" else [(2,)])


@pytest.mark.destinations("duckdb", "postgres")
def test_only_the_staging_of_a_parent_that_has_ended_is_swept(project, warehouse, prefect_api, job_of):
    from towpath.writing.shards import Sharing

    project.pipeline(shards=2)
    project.land(a="1,a", b="2,b")
    api = PrefectApi(prefect_api)
    flow = api.post("/flows/", json={"name": "load-files"}).json()["id"]
    killed, live = (
        api.post("/flow_runs/", json={"flow_id": flow, "state": {"type": state}}).json()["id"]
        for state in ("CRASHED", "RUNNING")
    )
    parents = [killed, live, str(uuid.uuid4())]  # the last is a run of another Prefect server
    for job in map(job_of, parents):
        Sharing(job.table, job.plan().units[0].objects, 2).hand_out()
    warehouse.sql("CREATE TABLE _towpath.shard_1700000000_0123456789abcdef_0 (n integer)")
    project.run()
    left = str(warehouse.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = '_towpath'"))
    assert [left.count(each.replace("-", "")) for each in [*parents, "1700000000"]] == [0, 2, 2, 0]


@pytest.mark.heavy
def test_waits_for_a_duckdb_file_and_a_workbook_are_logged_once(project, warehouse, excel):
    project.add_blocks(**excel.blocks)
    project.to_tab("SELECT 1 AS n")
    database, book = duckdb.connect(warehouse.path), FileLock(project.folder / ".reports.xlsx.lock")
    book.acquire()
    with project.start() as run:
        waits = (line for line in run.stderr if "Waiting for" in line)
        try:
            assert "warehouse.duckdb" in (line := next(waits)) and "(PID " in line
            database.close()
            assert "reports.xlsx" in next(waits)
        finally:
            database.close()
            book.release()
        assert list(waits) == []
    assert run.returncode == 0
