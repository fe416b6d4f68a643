"""A real process, killed or cut off at each of its requests to the database in turn."""

import gzip
import os
import random
import resource
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from support.warehouses import connector

ALL_FAULTS = bool(os.environ.get("ALL_FAULTS"))
OLD = [(1, "old"), (2, "old")]
NEW = {
    "replace": [(2, "new"), (3, "new")],
    "append": [*OLD, (2, "new"), (3, "new")],
    "merge": [OLD[0], (2, "new"), (3, "new")],
}


@contextmanager
def relay(port, on_request):
    """`on_request` may answer "before" or "after": to hang up before the request is passed on, or before its reply."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                self.cut = None
                threading.Thread(target=self.answer, args=[server], daemon=True).start()
                while data := self.request.recv(65_536):
                    self.cut = self.cut or on_request(data)
                    if self.cut == "before":
                        break
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

        def answer(self, server):
            with suppress(OSError):
                while (data := server.recv(65_536)) and not self.cut:
                    self.request.sendall(data)
                self.request.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy.server_address[1]
        proxy.shutdown()


def start_over(project, warehouse, mode):
    warehouse.sql("DROP SCHEMA IF EXISTS {s} CASCADE")
    (project.folder / "landing/b.csv").unlink(missing_ok=True)
    project.land(a="1,old\n2,old")
    project.run()
    project.land(**{"a" if mode == "replace" else "b": "2,new\n3,new"})


@pytest.mark.heavy
@pytest.mark.destinations("postgres", "redshift")
@pytest.mark.parametrize("mode", NEW)
@pytest.mark.timeout(1200)
def test_the_table_is_wholly_old_or_new_and_a_rerun_is_exact(project, warehouse, mode, aws):
    """Around the commit, and at a few seeded places. ALL_FAULTS=1 tries them all."""
    project.pipeline(mode, {"key": "id"} if mode == "merge" else {}, checks={"non_null": "id"})
    name = "login" if "login" in warehouse.blocks else "warehouse"
    login, requests, fault = warehouse.blocks[name]["connection_info"], [], {}

    def on_request(data):
        requests.append(data)
        if len(requests) - 1 == fault.get("at"):
            if fault["how"] == "kill":
                fault["process"].kill()
            return {"kill": "after", "cut": "before", "lost reply": "after"}[fault["how"]]
        return None

    with relay(login["port"], on_request) as port:
        plain = {"sslmode": "disable", "gssencmode": "disable"}
        project.add_blocks(**{name: connector(login["driver"], port, "postgres", login["database"], query=plain)})
        start_over(project, warehouse, mode)
        requests.clear()
        project.run()
        commit = next(at for at, data in enumerate(requests) if b"COMMIT\0" in data)
        every = [(at, how) for at in range(len(requests)) for how in ("kill", "cut", "lost reply")]
        some = [(commit - 1, "kill"), (commit, "kill"), (commit, "lost reply"), *random.Random(mode).sample(every, 2)]
        for at, how in every if ALL_FAULTS else some:
            start_over(project, warehouse, mode)
            requests.clear()
            with project.start() as run:
                fault.update(at=at, how=how, process=run)
                said = run.communicate()[1]
            fault.clear()
            assert run.returncode == 0 or how == "kill", (at, how, said)
            assert sorted(warehouse.rows()) in [sorted(NEW[mode]), *[OLD] * (how == "kill")], (at, how)
            project.run()
            assert sorted(warehouse.rows()) == sorted(NEW[mode]), (at, how)
    for key in aws.keys(warehouse.bucket) if name == "login" else ():  # a killed run's, which wait two days
        aws.s3.delete_object(Bucket=warehouse.bucket, Key=key)


def test_a_full_scratch_disk_is_named_and_changes_nothing(project, warehouse, slack):
    warehouse.sql("CREATE SCHEMA {s}")
    destination = {"store": "landing", "path": "a.csv", "read_by": "programs"}
    source = {"database": "warehouse", "query": "FROM range(3000000)"}
    project.pipeline(flow="copy-query", source=source, columns=None, destination=destination, alert="alerts")
    old = project.write("landing/a.csv", "old")
    with project.start(limits={resource.RLIMIT_FSIZE: 2**20}) as run:
        said = run.communicate()[1]
    assert (run.returncode, "Traceback" in said, old.read_text()) == (1, False, "old")
    assert "disk" in slack.texts[0]


@pytest.mark.parametrize(
    ("content", "format", "words"),
    [
        (lambda: b"id,v\n1," + b"x" * 40_000_000, {}, "limit of 32 MiB"),
        (lambda: gzip.compress(b"id,v\n") + gzip.compress(b"\n" * 2**24) * 500, {}, "times its size"),
        (
            lambda: b'{"id": 1, "v": ' + b"[" * 3_000_000 + b"]" * 3_000_000 + b"}",
            {"type": "jsonl"},
            "nested too deeply",
        ),
    ],
    ids=["long row", "bomb", "deep JSON"],
)
@pytest.mark.heavy
def test_what_is_past_a_limit_is_refused_quickly_in_little_memory(project, content, format, words):
    project.pipeline(format=format)
    project.write("landing/a", content())
    began = time.monotonic()
    with project.start() as run:
        assert words in run.stderr.read()
        _, _, usage = os.wait4(run.pid, 0)
        run.returncode = 1
    assert time.monotonic() - began < 60 and usage.ru_maxrss < 1.5 * 2**20
