"""DuckDB's own rules, and real processes that meet or die at its file."""

import json
import signal

import duckdb
import pytest


def many_rows(project, count=1_500_000):
    project.write("landing/big.csv", "id,v\n" + f"7,{'x' * 60}\n" * count)


def test_overlapping_runs_both_succeed_and_load_once(project, warehouse):
    project.pipeline("append")
    many_rows(project, 300_000)
    runs = [project.start() for _ in range(3)]
    assert sorted(json.loads(run.communicate()[0])["state"] for run in runs) == ["loaded", "nothing-new", "nothing-new"]
    assert warehouse.rows("count(*)") == [(300_000,)]


@pytest.mark.parametrize(("how", "alerts"), [(signal.SIGKILL, 0), (signal.SIGTERM, 1)])
def test_a_run_that_is_stopped_midway_changes_nothing(project, warehouse, slack, how, alerts):
    project.pipeline(alert="alerts")
    project.land(a="1,a")
    project.run()
    many_rows(project, 4_000_000)
    with project.start() as run:
        next(line for line in run.stderr if "rows so far" in line)
        run.send_signal(how)
        assert "Traceback" not in run.stderr.read()
    assert warehouse.rows() == [(1, "a")]
    assert len(slack.texts) == alerts
    assert all("job crashed" in text and "was not changed" in text for text in slack.texts)
    assert project.run().counts == (4_000_001, 4_000_001, 0, 0)


def test_a_file_in_use_is_waited_for_and_then_named(project, warehouse):
    project.add_blocks(warehouse=warehouse.blocks["warehouse"] | {"wait_seconds": 0.3})
    project.pipeline()
    project.land(a="1,a")
    with duckdb.connect(warehouse.path), project.start() as run:
        assert "still in use" in run.stderr.read()
    assert run.returncode == 1


def test_replace_keeps_constraints_and_respects_foreign_keys(project, warehouse):
    warehouse.create("id INTEGER PRIMARY KEY, v VARCHAR")
    warehouse.sql("CREATE TABLE {s}.child (parent INTEGER REFERENCES {s}.t (id))")
    project.pipeline()
    project.land(a="1,a\n2,b")
    project.run()
    warehouse.sql("INSERT INTO {s}.child VALUES (1)")
    project.land(a="1,new\n3,c")
    project.run()
    project.land(a="3,c")
    assert f"{warehouse.schema}.child" in project.fail()
    project.land(a="1,a\n1,b")
    assert "repeat" in project.fail()
    assert warehouse.rows() == [(1, "new"), (3, "c")]


def test_a_generated_column_is_left_to_the_table(project, warehouse):
    warehouse.create("id BIGINT, twice BIGINT AS (id * 2), v UUID")
    project.pipeline(columns=[], format={"header": False})
    project.write("landing/a.csv", "2,00000000-0000-0000-0000-000000000001\n")
    project.run()
    assert warehouse.rows("twice, v::VARCHAR") == [(4, "00000000-0000-0000-0000-000000000001")]


def test_a_schema_may_share_the_files_name(project, warehouse):
    project.pipeline(into={"table": "warehouse.t"})
    project.land(a="1,a")
    project.run()
    assert warehouse.sql("SELECT * FROM warehouse.warehouse.t") == [(1, "a")]


def test_a_newer_record_is_refused(project, warehouse):
    project.pipeline()
    project.land(a="1,a")
    project.run()
    warehouse.sql("UPDATE _towpath.loads SET format = 3")
    assert "Upgrade towpath" in project.fail()


def test_a_damaged_file_is_not_waited_for_because_of_its_name(project):
    project.write("blocks/warehouse.duckdb", "no database" * 1000)
    project.add_blocks(warehouse={"type": "duckdb-database", "path": "blocks/warehouse.duckdb", "wait_seconds": 1})
    project.pipeline()
    project.land(a="1,a")
    assert "not a valid DuckDB database" in (said := project.fail()) and "still in use" not in said
