import gzip
import json
import shutil
import time

import pytest

from support.aws import Uploads
from support.project import ID_AND_TEXT, ROOT
from support.servers import wait_until
from support.web import answering, forward

QUEUE = {"store": "uploads", "queue": "upload-events"}


@pytest.fixture
def uploads(project, aws, request):
    project.add_blocks(**(uploads := Uploads(aws, getattr(request, "param", 30))).blocks)
    return uploads


def route(project, mode="append", source=QUEUE, **keys):
    into = {"database": "warehouse", "mode": mode} | ({"key": "id"} if mode == "merge" else {})
    routes = [
        {"match": "^t/", "columns": ID_AND_TEXT, "destination": into | {"table": project.warehouse.table}} | keys,
        {"match": "^(?P<a>[^/]+)/(?P<b>[^/]+)/", "destination": into | {"table": "{a}.{b}"}},
    ]
    pipeline = {
        "flow": "route-files",
        "alert": "alerts",
        "source": source,
        "format": {"header": False},
        "routes": routes,
    }
    project.write("deployments/job.yaml", json.dumps(pipeline))


@pytest.mark.destinations("bigquery")
def test_the_example_runs_from_s3_events_into_bigquery(project, uploads, warehouse):
    shutil.copy(ROOT / "deployments/uploads.yaml", project.write("deployments/job.yaml", ""))
    warehouse.create("column_1 STRING, column_2 DATE")
    uploads.put("shop/members/1.csv.gz", gzip.compress(b"1, tanaka, taro\n"))
    uploads.put(f"{warehouse.schema}/t/売上 1+2.csv.gz", gzip.compress(b"007,2026-01-05\n"))
    assert project.run().counts == (2, 2, 0, 0)
    assert warehouse.sql("SELECT * FROM shop.members") == [(1, "tanaka", "taro")]
    assert (warehouse.rows("column_1"), uploads.queued) == ([("007",)], 0)
    warehouse.proxy.requests.clear()
    assert project.run().state == "nothing-new"
    assert warehouse.proxy.requests == []


def test_every_shape_of_event_loads_its_file_once(project, uploads, warehouse):
    route(project, source=QUEUE | {"path": "t/"})
    records = [uploads.put(f"t/{name}", f"{at},x\n") for at, name in enumerate(["a", "b c", "d", "e+f", "e f"])]
    uploads.purge()
    uploads.send({"Records": [*records[:2], records[0]]})
    uploads.send({"Type": "Notification", "Message": json.dumps({"Records": records[1:3]})})
    for record, key in zip(records[3:], ["t/e+f", "t/e+f"], strict=True):  # the second is encoded
        found = {"key": key, "size": 4, "etag": record["s3"]["object"]["eTag"]}
        uploads.send({"source": "aws.s3", "detail-type": "Object Created", "detail": record["s3"] | {"object": found}})
    uploads.send({"Event": "s3:TestEvent"})
    for key in ("t/folder/", "t/.hidden", "elsewhere/a"):
        uploads.put(key, "")
    project.run()
    uploads.s3.delete_object(Bucket=uploads.bucket, Key="t/a")
    uploads.send({"Records": records})
    assert project.run().state == "nothing-new"
    assert (warehouse.rows("id"), uploads.queued) == ([(n,) for n in range(5)], 0)


def test_old_events_cannot_undo_a_merge(project, uploads, warehouse):
    route(project, "merge")
    old = [uploads.put("t/a", "1,first\n"), uploads.put("t/a", "1,second\n")]
    project.run()
    uploads.put("t/a", "1,third\n")
    project.run()
    uploads.send({"Records": old[:1]})
    assert project.run().state == "nothing-new"
    assert (warehouse.rows(), uploads.queued) == ([(1, "third")], 0)


def test_a_version_that_should_have_been_appended_is_missed_aloud(project, uploads, warehouse):
    route(project, source=QUEUE | {"on_changed": "append"})
    uploads.put("t/a", "1,lost\n")
    uploads.put("t/a", "2,b\n")
    assert "t/a was overwritten" in project.fail()
    assert warehouse.rows() == [(2, "b")]


def test_bad_files_hold_back_no_other(project, uploads, warehouse, slack):
    route(project, checks={"row_conditions": "id >= 0"})
    for at in range(8):
        uploads.put(f"t/good{at}", f"{at},x\n")
    bad = {
        "t/good2-typed": "PRIVATE,x\n",
        "t/good5-checked": "-1,x\n",
        "t/gone": "9,x\n",
        "unrouted": "",
        "no/such/a": "1\n",
        "_towpath/loads/a": "",
        "pg_catalog/pg_class/a": "",
        'a"; DROP/b/c': "",
    }
    for key, content in bad.items():
        record = uploads.put(key, content)
    uploads.s3.delete_object(Bucket=uploads.bucket, Key="t/gone")
    uploads.send("PRIVATE")
    uploads.send({"Records": [record | {"s3": {"bucket": {"name": "theirs"}, "object": {"key": "t/good0"}}}]})
    project.fail()
    assert [words for words in [*bad, "no S3 event", "s3://theirs/"] if words not in slack.texts[0]] == []
    assert "PRIVATE" not in slack.texts[0]
    assert (warehouse.rows("id"), uploads.queued) == ([(n,) for n in range(8)], len(bad) + 2)


def test_a_run_is_not_green_while_there_are_dead_letters(project, uploads):
    route(project)
    uploads.sqs.send_message(QueueUrl=uploads.dead_letters, MessageBody="{}")
    assert "start-message-move-task" in project.fail()
    assert "cannot give back" in project.fail("--full-refresh")


@pytest.mark.parametrize("uploads", [2], indirect=True)
@pytest.mark.heavy
def test_a_long_load_keeps_its_messages_hidden(project, uploads, warehouse):
    body = "import pathlib, time, towpath\n@towpath.python_filter\ndef step(frame):\n"
    project.write("slow.py", body + "    pathlib.Path('begun').touch()\n    time.sleep(4)\n    return frame\n")
    route(project, filters=[{"python": "slow:step"}])
    uploads.put("t/a", "1,a\n")
    with project.start() as run:
        wait_until((project.folder / "begun").exists)
        time.sleep(2.5)
        assert uploads.count("") == 0
        run.communicate()
    assert (run.returncode, warehouse.rows(), uploads.queued) == (0, [(1, "a")], 0)


@pytest.mark.parametrize("uploads", [2], indirect=True)
def test_a_kill_between_publish_and_delete_doubles_nothing(project, uploads, warehouse, s3_emulator):
    def killing(request):
        if "DeleteMessage" in request.headers.get("X-Amz-Target", ""):
            run.kill()
            return 500, b""
        return forward(request, s3_emulator)

    route(project)
    uploads.put("t/a", "1,a\n")
    with answering(killing) as url:
        proxied = uploads.blocks["aws"] | {"aws_client_parameters": {"endpoint_url": url}}
        project.add_blocks(
            proxied=proxied, **{"upload-events": uploads.blocks["upload-events"] | {"credentials": "proxied"}}
        )
        with project.start() as run:
            run.communicate()
    assert (run.returncode, warehouse.rows()) == (-9, [(1, "a")])
    project.add_blocks(**uploads.blocks)
    wait_until(lambda: uploads.count(""))
    assert project.run().state == "nothing-new"
    assert (warehouse.rows(), uploads.queued) == ([(1, "a")], 0)


@pytest.mark.destinations("postgres")
@pytest.mark.heavy
def test_two_listening_runs_load_each_row_once_as_it_comes(project, uploads, warehouse):
    warehouse.create("id bigint, v text")
    route(project, source=QUEUE | {"listen": "6s"})
    runs = [project.start() for _ in range(2)]
    for wave in range(2):
        for at in range(15 * wave, 15 * wave + 15):
            uploads.send({"Records": [uploads.put(f"t/{at}", f"{at},x\n")]})
        wait_until(lambda wave=wave: len(warehouse.rows()) >= 15 * wave + 15)
    assert sum(json.loads(run.communicate()[0])["written"] for run in runs) == 30
    assert ([run.returncode for run in runs], len(warehouse.rows()), uploads.queued) == ([0, 0], 30, 0)


def test_by_listing_a_changed_file_is_named_and_a_refresh_mends_it(project, warehouse):
    route(project, source={"store": "landing"})
    project.write("landing/t/a", "1,a\n")
    project.run()
    project.write("landing/t/a", "2,a\n")
    project.write("landing/t/b", "3,b\n")
    assert "t/a changed" in project.fail()
    assert warehouse.rows("id") == [(1,), (3,)]
    project.run("--full-refresh")
    assert warehouse.rows("id") == [(2,), (3,)]
    assert "by route 1" in project.towpath("preview", "job", "--blocks", "blocks.yaml").out


def test_preview_says_which_table_a_key_reaches(project):
    route(project)
    said = project.towpath("preview", "job", "--key", "shop/orders/1.gz").out
    assert "Route 1, ^t/: does not match" in said and "reaches shop.orders" in said
    assert "matches no route" in project.towpath("preview", "job", "--key", "x").err


def test_many_files_that_fail_a_check_do_not_keep_a_good_one_out(project, warehouse, monkeypatch):
    monkeypatch.setattr("towpath.flows.runtime.isolate_bad_files.MOST_FAILURES_IN_A_ROW", 2)
    route(project, source={"store": "landing"}, checks={"row_conditions": "id > 0"})
    for at in range(5):
        project.write(f"landing/t/{at}", f"{at - 3},x\n")
    project.fail()
    assert warehouse.rows("id") == [(1,)]


def test_connect_tries_the_queue_and_takes_no_message(project, uploads):
    route(project)
    uploads.put("t/a", "1,a\n")
    assert project.towpath("check", "--connect", "--blocks", "blocks.yaml").err == ""
    assert project.run().counts == (1, 1, 0, 0)
