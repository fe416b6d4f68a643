"""The `load-records` flow: a function's state commits with its rows, and no edit or retry loses or doubles one."""

import json
import re
import signal
import sys
import textwrap
from functools import partial

import pytest
import yaml

import towpath
from support.faults import relay
from support.project import ROOT
from support.servers import BIN, wait_until
from support.warehouses import connector
from support.web import answering
from towpath.config.load_records import RecordSourceOptions
from towpath.errors import ConfigError, DataError
from towpath.sources.records.function import MAX_STATE_BYTES, Run, SourceFunction

heavy = pytest.mark.heavy
MANUAL = (ROOT / "docs/load-records.md").read_text()
REST, DLT, DLT_WITH_STATE = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
DLT_SOURCE = """
@towpath.python_source
@dlt.source
def both():
    return issues(1), dlt.resource([{"id": 1}], name="users")
"""
TOKEN = "s3cret/t0ken+x"
DAY = ("--date", "2026-01-05")
# Yields the ids after the saved one, up to the number in the file `last`.
COUNTING = """
for id in range(run.state.get("id", 0) + 1, int(pathlib.Path("last").read_text()) + 1):
    yield {"id": id, "region": region}
    run.state["id"] = id
"""


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text):
        (tmp_path / "shop.py").write_text(text)
        sys.modules.pop("shop", None)

    yield write
    sys.modules.pop("shop", None)


@pytest.fixture
def define(write_module):
    def define(body, parameters="run, region='eu', token=''"):
        imports = "from __future__ import annotations\nimport datetime, decimal, os, pathlib, time, towpath\n"
        write_module(f"{imports}@towpath.python_source\ndef rows({parameters}):\n{textwrap.indent(body, '    ')}\n")

    return define


@pytest.fixture
def job(project):
    project.add_blocks(**{"shop-token": {"type": "secret", "value": TOKEN}})

    def describe(mode="append", source=None, into=None, **keys):
        into = ({"key": "id"} if mode == "merge" else {}) | (into or {})
        source = {"python": "shop:rows"} | (source or {})
        project.pipeline(mode, into, **{"flow": "load-records", "source": source, "columns": None} | keys)

    return describe


def read_up_to(project, last, *flags, name="job"):
    project.write("last", str(last))
    result = project.towpath("run", name, "--blocks", "blocks.yaml", "--json", *flags)
    assert result.status == 0, result.err
    return json.loads(result.out)["read"]


def ids(warehouse):
    return [id for (id,) in warehouse.rows("id")]


def function(secrets=None, **arguments):
    return SourceFunction(RecordSourceOptions(python="shop:rows", arguments=arguments), secrets or {})


def test_arguments_take_the_types_that_the_function_asks_for(define):
    define("return locals()", "day: datetime.date, ids: list[int], code: str, size=1, on=True, **rest")
    given = {"day": "2026-01-05", "ids": ["1"], "code": "7", "size": "07", "on": "no"}
    (got,) = function(**given, a=["7", "007", "1.10", "false", "no"]).items(Run(None, {}))
    assert str(got.pop("day").month) == "1"
    assert got == {"ids": [1], "code": "7", "size": 7, "on": False, "rest": {"a": [7, "007", "1.10", False, "no"]}}
    with pytest.raises(ConfigError, match=r"source.arguments.ids\[1\]: `x` is refused"):
        function(**given | {"ids": ["x"]})
    with pytest.raises(ConfigError, match="missing a required argument: 'day'"):
        function()


@pytest.mark.parametrize(
    "value",
    [(1,), {1: 2}, [float("nan")], {"a": b""}, f"?key={TOKEN}", {TOKEN: 1}, "x" * MAX_STATE_BYTES],
    ids=lambda value: str(value)[:12],
)
def test_state_that_could_not_be_stored_as_it_is_is_refused(define, value):
    define("return []")
    source = function({"token": TOKEN})
    source.check_state({"fine": [2**70, 0.1, None, {"é\0": True}]})
    with pytest.raises(DataError, match=r"run.state\['since'\]|the limit is 60,000") as refusal:
        source.check_state({"since": value})
    assert TOKEN not in refusal.value.in_full()


def test_the_manuals_rest_api_loads_page_by_page(project, warehouse, job, write_module, slack):
    orders, asked = [{"id": id, "lines": [{"sku": "a"}]} for id in range(1, 6)], []

    def api(request):
        assert request.headers["Authorization"] == f"Bearer {TOKEN}"
        asked.append(after := int(request.query.get("after", 0)))
        page = orders[after : after + int(request.query["limit"])]
        return (503, b"") if None in page else (200, {"orders": page, "cursor": after + len(page)})

    write_module(REST)
    source = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])["source"]
    with answering(api) as url:
        job("merge", source | {"arguments": {"url": url, "page_size": 2}})
        assert project.run().counts == (5, 5, 0, 0)
        orders += [{"id": 6}, {"id": 1, "lines": []}, None]
        assert "`shop:orders` raised HTTPStatusError" in project.fail()
        assert ids(warehouse) == [1, 2, 3, 4, 5]
        orders.pop()
        project.run()
    assert asked == [0, 2, 4, 5, 5, 7, 5, 7]
    assert warehouse.rows("id, lines::text")[:2] == [(1, "[]"), (2, '[{"sku":"a"}]')]
    assert len(REST.strip().splitlines()) <= 15


@heavy
def test_the_manuals_dlt_resource_works_as_it_is(project, warehouse, job, write_module, monkeypatch):
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
    write_module(f"{DLT}\n{DLT_WITH_STATE}\nready = towpath.python_source(issues(3))\n{DLT_SOURCE}")
    job("replace", {"python": "shop:both"})
    assert "several resources" in project.fail(status=2)
    job("append", {"python": "shop:issues", "arguments": {"pages": 2}})
    assert "dlt" in project.fail(status=2)
    for source in ({"python": "shop:issues", "arguments": {"pages": 3}}, {"python": "shop:ready"}):
        job("merge", source)
        assert [project.run().counts[0] for _ in range(2)] == [3, 3]
    warehouse.sql("DROP TABLE {s}.t")
    for pages in (1, 3):
        job("append", {"python": "shop:new_issues", "arguments": {"pages": pages}, "keep_state": True})
        project.run()
    assert warehouse.rows() == [(0, 0), (1, 1), (2, 2)]


@heavy
@pytest.mark.destinations
def test_state_commits_with_the_rows_and_also_without_any(project, warehouse, job, define):
    define(
        f"assert run.state.get('wide', 'é\\\\') == 'é\\\\' and len(run.state.get('pad', '')) in (0, 59_900)\n"
        f"run.state.update(wide='é\\\\', pad='x' * 59_900)\n{COUNTING}\nrun.state['id'] += 1"
    )
    job(checks={"row_conditions": "id < 9"})
    assert [read_up_to(project, last) for last in (2, 2, 5)] == [2, 0, 1]
    project.write("last", "9")
    project.fail()
    read_up_to(project, 7)
    assert ids(warehouse) == [1, 2, 5, 7]


@heavy
def test_a_failure_tells_slack_no_text_and_nobody_a_secret(project, warehouse, job, define, slack):
    define("import urllib.parse\nyield {'id': 1}\nraise KeyError(f'a-cell {token} {urllib.parse.quote_plus(token)}')")
    job(source={"secrets": {"token": "shop-token"}}, alert="alerts")
    said = project.fail()
    assert "a-cell *** ***" in said and "s3cret" not in said and "Traceback" not in said
    assert "`shop:rows` raised KeyError" in slack.texts[0] and "a-cell" not in slack.texts[0]
    assert warehouse.columns() == []
    job(source={"python": "os:getcwd"})
    assert "@towpath.python_source" in project.fail(status=2)


@heavy
def test_whatever_removes_the_rows_also_forgets_the_state(project, warehouse, job, define):
    define(COUNTING)
    job("replace")
    assert [read_up_to(project, last) for last in (1, 2)] == [1, 2]
    job("append")
    assert [read_up_to(project, 3, *flags) for flags in ([], ["--full-refresh"])] == [1, 3]
    for sql in ("DELETE FROM {s}.t", "DROP TABLE {s}.t"):
        warehouse.sql(sql)
        assert [read_up_to(project, 3) for _ in range(2)] == [3, 0]
    assert ids(warehouse) == [1, 2, 3]
    job(destination={"store": "landing", "path": "out.csv", "read_by": "programs"})
    assert [read_up_to(project, last) for last in (1, 2)] == [1, 2]
    assert (project.folder / "landing/out.csv").read_text().replace('"', "").split() == ["id,region", "1,eu", "2,eu"]


@heavy
def test_state_advances_while_the_table_has_yet_to_get_a_row(project, warehouse, job, define):
    define("run.state['n'] = run.state.get('n', 0) + 1\nreturn [{'id': 3}] if run.state['n'] == 3 else []")
    job(columns=[{"name": "id", "type": "integer"}])
    assert [project.run().counts[0] for _ in range(4)] == [0, 0, 1, 0]


@heavy
def test_two_pipelines_keep_their_own_state_through_a_renaming_and_an_emptying(project, warehouse, job, define):
    define(COUNTING)
    for name, region in {"job": "eu", "us": "us", "renamed": "eu"}.items():
        job(source={"arguments": {"region": region}}, name=name)
    assert [read_up_to(project, 2, name=name) for name in ("job", "us", "renamed")] == [2, 2, 0]
    job(source={"arguments": {"region": "eu"}}, name="renamed", filters=[{"where": "id > 0"}])
    assert read_up_to(project, 2, name="renamed") == 0
    assert "would lose rows" in project.fail("--full-refresh")
    warehouse.sql("DELETE FROM {s}.t")
    assert [read_up_to(project, 1, name=name) for name in ("renamed", "us", "renamed")] == [1, 1, 0]
    assert sorted(warehouse.rows()) == [(1, "eu"), (1, "us")]


@heavy
def test_an_edit_starts_a_merge_over_and_stops_an_append_that_it_could_spoil(project, warehouse, job, define):
    define(COUNTING)
    job("merge")
    read_up_to(project, 2)
    define(f"# Only a comment.\n{COUNTING}")
    assert read_up_to(project, 2) == 0
    define(COUNTING.replace(": region", ": region.upper()"))
    assert read_up_to(project, 2) == 2
    job("merge", filters=[{"add": {"region": "region || '!'"}}])
    assert read_up_to(project, 2) == 2
    job("append")
    assert read_up_to(project, 3) == 1
    job("append", {"arguments": {"region": "us"}})
    assert "keep_state" in project.fail()
    job("append", {"arguments": {"region": "us"}, "keep_state": True})
    assert read_up_to(project, 4) == 1
    assert warehouse.rows("region, id") == [("EU", 3), ("EU!", 1), ("EU!", 2), ("US", 4)]


@heavy
def test_a_date_is_appended_once_unless_the_function_keeps_state(
    project, warehouse, job, define, deployment, monkeypatch
):
    define("return {'id': run.date.day}")
    job()
    assert [project.run(*DAY).state for _ in range(2)] == ["loaded", "nothing-new"]
    monkeypatch.setenv("TOWPATH_BLOCKS", "blocks.yaml")
    id = deployment.create_run()
    assert [deployment.retry(id) for _ in range(2)] == ["Completed"] * 2
    assert len(ids(warehouse)) == 2
    assert "would lose rows" in project.fail("--full-refresh")
    warehouse.sql("DELETE FROM {s}.t")
    backfill = ("backfill", "job", "--from", "2026-01-04", "--to", "2026-01-06", "--blocks", "blocks.yaml")
    assert [project.towpath(*backfill).status for _ in range(2)] == [0, 0]
    assert ids(warehouse) == [4, 5, 6]
    job(source={"arguments": {"region": "us"}})
    assert "keep_state" in project.fail(*DAY)
    define(COUNTING)
    warehouse.sql("DROP TABLE {s}.t")
    assert [read_up_to(project, last, *DAY) for last in (1, 2)] == [1, 1]


@heavy
@pytest.mark.destinations("postgres")
@pytest.mark.parametrize("body", [COUNTING, "return [{'id': 1}, {'id': 2}]"], ids=["state", "no state"])
def test_a_lost_reply_and_a_rival_run_double_nothing(project, warehouse, job, define, body):
    define(body)
    job()
    project.write("last", "2")
    steps = []

    def lose_the_reply_to_the_commit(request):
        is_recorded = any(b"rows_rejected, loaded_at) SELECT" in each for each in steps)
        steps.append(request)
        if is_recorded and b"COMMIT" in request:
            steps.clear()
            return "after"
        return None

    login, plain = warehouse.block["connection_info"], {"sslmode": "disable", "gssencmode": "disable"}
    with relay(login["port"], lose_the_reply_to_the_commit) as port:
        project.add_blocks(warehouse=connector(login["driver"], port, "postgres", login["database"], query=plain))
        assert "Trying again" in project.run().err and ids(warehouse) == [1, 2]
    project.add_blocks(**warehouse.blocks)
    warehouse.sql("DROP TABLE {s}.t")
    meeting = "pathlib.Path(f'in-{os.getpid()}').touch()\nwhile len(list(pathlib.Path().glob('in-*'))) < 2:\n"
    define(f"{meeting}    time.sleep(0.05)\n{body}")
    runs = [project.start("run", "job", "--blocks", "blocks.yaml", "--json", *DAY) for _ in range(2)]
    states = sorted(json.loads(run.communicate()[0])["state"] for run in runs)
    assert (states, ids(warehouse)) == (["loaded", "nothing-new"], [1, 2])


@heavy
def test_an_endless_source_can_be_previewed_checked_and_stopped(project, warehouse, job, define):
    define("while True:\n    pathlib.Path('begun').touch()\n    yield [{'id': 4711}]")
    job()
    assert "4711" in project.towpath("preview", "job", "--blocks", "blocks.yaml").out
    assert project.towpath("check", "job", "--connect", "--blocks", "blocks.yaml").status == 0
    (begun := project.folder / "begun").unlink()
    with project.start() as run:
        try:
            wait_until(begun.exists)
            run.send_signal(signal.SIGTERM)
            said = run.communicate(timeout=10)[1]
        finally:
            run.kill()
    assert run.returncode == 143 and "and was ended" not in said
    assert warehouse.columns() == []


@heavy
def test_the_example_adds_each_day_once(project, warehouse):
    project.write("deployments/job.yaml", (ROOT / "deployments/days.yaml").read_text())
    assert [project.run("--date", day).counts[0] for day in ("2026-01-05", "2026-01-07")] == [5, 2]
    assert warehouse.sql("SELECT count(*), count(*) FILTER (is_weekend) FROM raw.days") == [(7, 2)]


@heavy
def test_another_pipelines_commit_does_not_make_the_function_fetch_again(project, warehouse, job, define):
    rival = [str(BIN / "towpath"), "run", "us", "--blocks", "blocks.yaml"]
    define(
        f"import subprocess\nif region == 'eu':\n    subprocess.run({rival}, check=True)\n"
        f"with open('calls', 'a') as calls:\n    print(region, file=calls)\n{COUNTING}"
    )
    job()
    job(source={"arguments": {"region": "us"}}, name="us")
    assert read_up_to(project, 1) == 1
    assert (project.folder / "calls").read_text().split() == ["us", "eu"]
    assert sorted(warehouse.rows()) == [(1, "eu"), (1, "us")]


@heavy
def test_two_accounts_keep_their_own_state(project, warehouse, job, define):
    define(COUNTING)
    project.add_blocks(other={"type": "secret", "value": "another-token"})
    for name in ("shop-token", "other"):
        job(source={"secrets": {"token": name}}, name=name)
        assert read_up_to(project, 1, name=name) == 1


@heavy
def test_a_table_that_is_emptied_during_the_call_gets_every_row(project, warehouse, job, define):
    empty = f"duckdb.connect({warehouse.block['path']!r}).execute('DELETE FROM {warehouse.table}').close()"
    define(f"import duckdb\nif run.state:\n    {empty}\n{COUNTING}")
    job()
    assert [read_up_to(project, last) for last in (1, 2)] == [1, 2]
    assert ids(warehouse) == [1, 2]


@heavy
def test_an_append_whose_state_stands_still_is_refused(project, warehouse, job, define):
    define("yield {'id': run.state.setdefault('id', 1)}")
    job()
    project.run()
    assert "left `run.state` as it was" in project.fail()
    assert ids(warehouse) == [1]


@heavy
def test_scheduled_dates_neither_lose_nor_double_rows(project, warehouse, job, define, deployment):
    define(COUNTING)
    job(schedule="0 0 * * *", alert="none")
    first, second = deployment.overdue_runs(2)
    for last, start in enumerate([partial(deployment.run, id=first), partial(deployment.retry, first)], 1):
        project.write("last", str(last))
        assert start() == "Completed"
    assert deployment.run(id=second) == "Completed"
    assert ids(warehouse) == [1, 2]


@heavy
def test_a_later_run_must_fit_the_table_exactly(project, warehouse, job, define):
    define("return {'id': eval(pathlib.Path('value').read_text())}")
    job()
    project.write("value", "1")
    project.run()
    for value in ("1.5", "'1.0'", "''", "True", "2**63", "[1]"):
        project.write("value", value)
        assert "row 1, column `id`" in project.fail(), value
    assert ids(warehouse) == [1]


@heavy
def test_a_function_that_swallows_the_timeout_publishes_nothing(project, warehouse, job, define):
    define("yield {'id': 1}\ntry:\n    time.sleep(30)\nexcept BaseException:\n    pass")
    job(timeout="3s")
    with project.start() as run:
        assert "timeout" in run.communicate(timeout=60)[1]
    assert warehouse.columns() == []


@heavy
def test_a_dict_runs_from_python(project, warehouse, define):
    define("return [{'id': id} for id in ids]", "ids: list[int]")
    source = {"python": "shop:rows", "arguments": {"ids": (1, 2)}}
    into = {"database": "warehouse", "table": warehouse.table, "mode": "replace"}
    pipeline = {"name": "job", "flow": "load-records", "source": source, "destination": into}
    assert towpath.run(pipeline, blocks="blocks.yaml").written == 2
