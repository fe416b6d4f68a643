"""Reading MySQL's packets."""

import hashlib

import pytest

pytestmark = pytest.mark.parametrize("origin", ["mariadb"], indirect=True)
FULL = 2**24 - 1


def test_values_of_every_length_arrive(project, origin, warehouse):
    """Around each size of length prefix, and rows that fill one or two packets exactly."""
    origin.sql("SET GLOBAL max_allowed_packet = 64 * 1024 * 1024")
    lengths = [0, 1, 250, 251, 255, 256, 2**16 - 1, 2**16, FULL - 6, FULL - 5, FULL, FULL + 1, 2 * FULL - 10, 3]
    origin.sql("CREATE TABLE {s}.lengths (id serial, n int)")
    origin.sql(f"INSERT INTO {{s}}.lengths (n) VALUES {', '.join(f'({n})' for n in lengths)}")
    project.copy(origin, "SELECT REPEAT(X'FF', n) AS v, NULL AS nothing FROM {s}.lengths ORDER BY id")
    project.run()
    expected = [(hashlib.md5(b"\xff" * n).hexdigest(), None) for n in lengths]
    assert warehouse.sql("SELECT md5(v), nothing FROM {s}.t") == expected


def test_many_rows_keep_their_nulls_and_empty_texts(project, origin, warehouse):
    project.copy(origin, "SELECT ELT(seq % 3, '', REPEAT('é', seq % 200)) AS v, seq AS n FROM seq_1_to_90000")
    assert project.run().counts == (90_000, 90_000, 0, 0)
    expected = "CASE n % 3 WHEN 1 THEN '' WHEN 2 THEN repeat('é', (n % 200)::INT) END"
    assert warehouse.sql(f"SELECT n FROM {{s}}.t WHERE v IS DISTINCT FROM {expected}") == []


def test_an_error_after_many_rows_publishes_none(project, origin, warehouse):
    project.copy(origin, "SELECT IF(seq < 400000, CAST(seq AS SIGNED), ~0 + seq) AS n FROM seq_1_to_400001")
    assert "error 1690" in project.fail()
    assert warehouse.columns() == []
