import datetime as dt
import hmac
import sys

import pytest

from support.project import RUN


def test_filters_run_in_order_with_the_date(project, warehouse):
    filters = [
        {"rename": {"V": "name"}},
        {"add": {"twice": "id * 2", "more": "twice + 1", "day": ":date", "note": "':date'"}},
        {"where": "twice > 2 AND name LIKE '%b%'"},
        {"select": ["name", "more", "day", "note"]},
    ]
    project.pipeline(filters=filters)
    project.land(a="1,b\n2,b\n3,")
    assert project.run("--date", "2026-01-05").counts == (3, 1, 0, 2)
    assert warehouse.rows() == [("b", 5, dt.date(2026, 1, 5), ":date")]
    assert project.run("--date", "2026-01-05").state == "nothing-new"
    assert project.run("--date", "2026-01-06").state == "loaded"


@pytest.mark.parametrize("key", ["0123", "k" * 100])
def test_hash_is_hmac_and_its_input_is_kept_nowhere(project, warehouse, key):
    project.add_blocks(pepper={"type": "secret", "value": key})
    project.pipeline(filters=[{"hash": {"columns": ["v"], "key": "pepper"}}], format={"max_bad_rows": 1})
    project.land(a="1,é@PRIVATE\n2,\nx,PRIVATE")
    project.run()
    assert warehouse.rows() == [(1, hmac.new(key.encode(), "é@PRIVATE".encode(), "sha256").hexdigest()), (2, None)]
    assert b"PRIVATE" not in warehouse.path.read_bytes()


def test_a_filter_that_fails_on_a_row_names_its_line(project):
    project.pipeline(filters=[{"where": "id > 1"}, {"add": {"n": "CAST(v AS INTEGER)"}}])
    project.land(a="1,x\n2,2\n3,x\n4,4")
    assert "a.csv, line 4: the filter" in project.fail()


def write_filter(project, body, mark="@towpath.python_filter"):
    sys.modules.pop("own_filters", None)
    project.write("own_filters.py", f"import towpath\n{mark}\ndef step(frame):\n    {body}\n")
    project.pipeline(filters=[{"python": "own_filters:step"}])


def test_a_python_filter_keeps_large_integers_and_its_code_counts_as_a_change(project, warehouse):
    project.land(a="9007199254740993,a\n,b\n3,c")
    write_filter(project, "print('hello'); return frame[frame.v != 'c']")
    assert project.run().counts == (3, 2, 0, 1)
    assert warehouse.rows() == [(9007199254740993, "a"), (None, "b")]
    write_filter(project, "return frame.assign(v=frame.v.str.upper()).tail(1)")
    with project.start() as run:  # the real command, which imports pandas late
        assert run.wait() == 0, run.stderr.read()
    assert warehouse.rows() == [(3, "C")]


@pytest.mark.parametrize(
    ("line", "helper"),
    [
        ("from rates import R", "rates.py"),
        ("from prices.rates import R", "prices/rates.py"),
        ("from prices import R", "prices/rates.py"),
        ("R = __import__('rates').R", "rates.py"),
    ],
)
def test_a_helper_that_is_imported_late_counts_as_code_but_its_comments_do_not(
    project, warehouse, monkeypatch, line, helper
):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    project.land(a="1,a")
    project.write("prices/__init__.py", "from .rates import R")
    write_filter(project, f"{line}; return frame.assign(v=R)")
    edits = {"R='old'": "loaded", '"""Rates."""\nR = "old"  # for now\n': "nothing-new", "R='new'": "loaded"}
    for text, state in edits.items():
        project.write(helper, text)
        assert project.run().state == state
        for name in ("own_filters", "rates", "prices", "prices.rates"):
            sys.modules.pop(name, None)
    assert warehouse.rows() == [(1, "new")]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return None", "must return a DataFrame"),
        ("return frame.iloc[[0, 0]]", "more rows"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_python_filter_that_misbehaves_is_named(project, body, words):
    project.land(a="1,a")
    write_filter(project, body)
    assert words in project.fail()


def test_an_unmarked_function_is_not_called(project):
    write_filter(project, "return frame", mark="")
    assert "must be marked" in project.fail(status=2)


@pytest.mark.parametrize(
    "sql",
    ["unnest([v, v])", "[v].unlist()", "regexp_split_to_table(v, '')", "generate_subscripts([v], 1)", "COLUMNS(*)"],
)
def test_sql_that_makes_rows_is_refused_before_any_run(project, sql):
    project.pipeline(filters=[{"add": {"more": sql}}])
    assert f"`{sql}` must" in project.towpath("check", "job").err


@pytest.mark.parametrize("sql", ["kahan_sum(id)", "geomean(id)", "mad(id)"])
def test_an_aggregate_that_only_duckdb_knows_is_refused_even_for_one_row(project, sql):
    project.pipeline(filters=[{"add": {"more": sql}}])
    project.land(a="1,a")
    assert "aggregate" in project.towpath(*RUN).err


def test_a_replace_that_reads_the_clock_is_never_taken_for_unchanged(project):
    project.pipeline(filters=[{"add": {"seen": "get_current_timestamp()"}}])
    project.land(a="1,a")
    assert [project.run().state for _ in range(2)] == ["loaded", "loaded"]
