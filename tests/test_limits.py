"""A real process with too little disk or memory."""

import gzip
import resource
import secrets
import time

import pytest

SMALL_FILES = {resource.RLIMIT_FSIZE: 2**21}


def many_rows():
    return "\n".join(f"{at},{secrets.token_hex(32)}" for at in range(200_000))


def starved(project):
    with project.start(limits=SMALL_FILES) as run:
        said = run.communicate()[1]
    assert (run.returncode, "Traceback" in said) == (1, False), said


@pytest.mark.heavy
@pytest.mark.destinations("duckdb", "redshift", "bigquery")
def test_a_full_disk_is_named_and_changes_no_table(project, warehouse, slack):
    project.pipeline(alert="alerts")
    project.land(a="1,old")
    project.run()
    project.land(a=many_rows())
    starved(project)
    assert "disk" in slack.texts[0] and "was not changed" in slack.texts[0]
    assert warehouse.rows() == [(1, "old")]
    assert not hasattr(warehouse, "proxy") or warehouse.staging_tables() == []
    assert project.run().counts == (200_000, 200_000, 0, 0)


@pytest.mark.heavy
@pytest.mark.destinations("postgres")
def test_a_download_that_fills_the_disk_is_named(project, warehouse, aws, slack):
    aws.s3.put_object(Bucket=(bucket := aws.new_bucket()), Key="a.csv", Body=f"id,v\n{many_rows()}".encode())
    project.add_blocks(aws=aws.credentials, landing={"type": "s3-bucket", "bucket_name": bucket, "credentials": "aws"})
    project.pipeline(alert="alerts")
    starved(project)
    assert "scratch disk" in slack.texts[0] and warehouse.columns() == []


def test_a_file_that_does_not_fit_leaves_the_old_one(project, slack):
    project.add_blocks(out={"type": "local-file-system", "basepath": "out"})
    project.pipeline(destination={"store": "out", "path": "a.jsonl"}, alert="alerts")
    project.land(a=many_rows())
    old = project.write("out/a.jsonl", "old")
    starved(project)
    assert "a.jsonl cannot be written" in slack.texts[0]
    assert (list(old.parent.iterdir()), old.read_text()) == ([old], "old")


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
    with project.start(limits={resource.RLIMIT_DATA: 3 * 2**29}) as run:
        said = run.communicate()[1]
    assert (run.returncode, words in said, "Traceback" in said) == (1, True, False), said
    assert time.monotonic() - began < 60
