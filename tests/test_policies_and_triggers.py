"""A database that hides rows, or does not do as it is told, fails the run."""

import json

import pytest

from support.servers import PASSWORD
from support.web import forward

pytestmark = pytest.mark.destinations("postgres")
CHECK = ("check", "job", "--connect", "--blocks", "blocks.yaml")


def sign_in_as_guest(database):
    guest = f"guest_{database.schema}"
    database.sql(f"CREATE ROLE {guest} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data, pg_write_all_data")
    database.block["connection_info"]["username"] = guest
    return guest


def add_trigger(warehouse, event, body):
    warehouse.sql(
        f"CREATE FUNCTION {{s}}.f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$; "
        f"CREATE TRIGGER meddle {event} ON {{s}}.t FOR EACH ROW EXECUTE FUNCTION {{s}}.f()"
    )


@pytest.mark.parametrize("filters", [[], [{"where": "id > 0"}]])
def test_a_policy_in_the_source_fails_until_it_is_accepted_or_bypassed(project, origin, warehouse, filters):
    origin.sql("CREATE TABLE {s}.t AS SELECT generate_series(1, 3) AS id")
    origin.sql("ALTER TABLE {s}.t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON {s}.t USING (id = 1)")
    guest = sign_in_as_guest(origin)
    project.copy(origin, {"table": "{s}.t"}, filters=filters)
    assert "`source.row_security: accept`" in project.fail()
    assert "`source.row_security: accept`" in project.towpath(*CHECK).err
    project.copy(origin, {"table": "{s}.t", "row_security": "accept"}, filters=filters)
    assert project.run().counts[1] == 1
    origin.sql(f"ALTER ROLE {guest} BYPASSRLS")
    project.copy(origin, {"table": "{s}.t"}, filters=filters)
    assert project.run().counts[1] == 3


@pytest.mark.parametrize("origin", ["bigquery"], indirect=True)
def test_a_row_access_policy_in_bigquery_fails_until_it_is_accepted(project, origin):
    def with_policy(request):
        status, body, _ = forward(request, origin.proxy.url)
        if "statistics" in (job := json.loads(body)):
            job["statistics"]["rowLevelSecurityStatistics"] = {"rowLevelSecurityApplied": True}
        return status, job, {}

    origin.proxy.fault = with_policy
    project.copy(origin, "SELECT 1 AS id")
    assert "`source.row_security: accept`" in project.fail()
    project.copy(origin, {"query": "SELECT 1 AS id", "row_security": "accept"})
    assert project.run().counts[1] == 1


@pytest.mark.parametrize("mode", ["replace", "append", "merge"])
def test_a_policy_in_the_destination_always_fails(project, warehouse, mode):
    project.pipeline(mode, {"key": "id"} if mode == "merge" else {})
    project.land(a="1,old")
    project.run()
    warehouse.sql("ALTER TABLE {s}.t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON {s}.t FOR INSERT WITH CHECK (true)")
    guest = sign_in_as_guest(warehouse)
    project.add_blocks(**warehouse.blocks)
    project.land(b="1,new")
    assert "BYPASSRLS" in project.fail() and "BYPASSRLS" in project.towpath(*CHECK).err
    assert warehouse.rows() == [(1, "old")]
    warehouse.sql(f"ALTER ROLE {guest} BYPASSRLS")
    assert project.run().state == "loaded"


@pytest.mark.parametrize(
    ("into", "event", "body", "words"),
    [
        ({}, "BEFORE DELETE", "RETURN NULL", "keeps 1 row that the load should remove"),
        ({"replace_where": "id > 0"}, "DELETE", None, "keeps 1 row that the load should remove"),
        ({"key": "id"}, "BEFORE UPDATE", "RETURN NULL", "keeps `v` from taking its new value"),
        ({"key": "id"}, "BEFORE UPDATE", "RETURN OLD", "keeps `v` from taking its new value"),
        ({"key": "id"}, "UPDATE", None, "keeps `v` from taking its new value"),
        ({"key": "id"}, "BEFORE INSERT", "RETURN NULL", "keeps 1 new row out"),
        ({}, "BEFORE INSERT", "RETURN CASE WHEN NEW.id = 1 THEN NEW END", "keeps 1 new row out"),
    ],
)
def test_a_trigger_or_rule_that_undoes_the_load_fails_it(project, warehouse, into, event, body, words):
    warehouse.create("id bigint, v text")
    warehouse.sql("INSERT INTO {s}.t VALUES (1, 'old')")
    if body:
        add_trigger(warehouse, event, body)
    else:
        warehouse.sql(f"CREATE RULE meddle AS ON {event} TO {{s}}.t DO INSTEAD NOTHING")
    project.pipeline("merge" if "key" in into else "replace", into)
    project.land(a="1,new\n2,new")
    assert f"{warehouse.table} {words}" in project.fail()
    assert ("trigger or rule" in project.towpath(*CHECK).err) == ("INSERT" not in event)
    assert warehouse.rows() == [(1, "old")]
    warehouse.sql(f"ALTER TABLE {{s}}.t DISABLE {'TRIGGER' if body else 'RULE'} meddle")
    project.run()
    assert warehouse.rows() == [(1, "new"), (2, "new")]


@pytest.mark.parametrize("mode", ["replace", "append", "merge"])
@pytest.mark.parametrize(
    ("event", "body"),
    [
        ("BEFORE INSERT OR UPDATE", "NEW.touched := now(); RETURN NEW"),
        ("BEFORE UPDATE", "RETURN CASE WHEN NEW IS DISTINCT FROM OLD THEN NEW END"),
        ("BEFORE INSERT", "INSERT INTO {s}.child VALUES (NEW.*); RETURN NULL"),
    ],
)
def test_a_trigger_that_lets_the_rows_arrive_is_no_fault(project, warehouse, mode, event, body):
    warehouse.create("id bigint, v text, touched timestamptz")
    warehouse.sql("CREATE TABLE {s}.child () INHERITS ({s}.t)")
    add_trigger(warehouse, event, body)
    project.pipeline(mode, {"key": "id"} if mode == "merge" else {})
    for name in "ab":
        project.land(**{name: "1,a"})
        project.run()
    assert project.towpath(*CHECK).status == 0
    assert warehouse.rows("id, v") == [(1, "a")] * (1 if mode == "merge" else 2)


@pytest.mark.parametrize(
    ("definition", "body", "stored"),
    [
        ("text", "NEW.v := clock_timestamp()", None),
        ("text", "NEW.v := lower(NEW.v)", ["x", "y"]),
        ("text NOT NULL UNIQUE", "NEW.v := lower(NEW.v)", ["x", "y"]),
        ("text", "NEW.v := NULLIF(NULLIF(NEW.v, 'X'), 'Y')", [None, None]),
    ],
)
def test_a_trigger_may_change_a_merged_value_in_a_rerun_too(project, warehouse, definition, body, stored):
    warehouse.create(f"id bigint PRIMARY KEY, v {definition}")
    warehouse.sql("INSERT INTO {s}.t VALUES (1, 'old')")
    add_trigger(warehouse, "BEFORE INSERT OR UPDATE", f"{body}; RETURN NEW")
    project.pipeline("merge", {"key": "id"})
    for name, rows in {"a": "1,X\n2,Y", "b": "2,Y\n1,X"}.items():
        project.land(**{name: rows})
        assert project.run().counts[1] == 2
        assert (values := [v for _, v in warehouse.rows()]) == (stored or values) and "old" not in values


@pytest.mark.parametrize(
    ("definition", "old", "body"),
    [
        ("text", "'z'", "NEW.v := OLD.v"),
        ("text", "NULL", "NEW.v := OLD.v"),
        ("text", "'z'", "NEW.v := CASE WHEN OLD.id = 1 THEN OLD.v ELSE lower(NEW.v) END"),
        ("text", "'z'", "IF NEW.v < OLD.v THEN RETURN OLD; END IF"),
        ("text NOT NULL", "'z'", "IF NEW.v < OLD.v THEN RETURN OLD; END IF"),
        ("text NOT NULL UNIQUE", "'z'", "IF NEW.v = 'new' THEN RETURN NULL; END IF"),
    ],
)
def test_a_trigger_that_holds_on_to_an_old_value_fails_a_merge(project, warehouse, definition, old, body):
    warehouse.create(f"id bigint, v {definition}")
    warehouse.sql(f"INSERT INTO {{s}}.t VALUES (1, {old}), (2, 'a')")
    before = warehouse.rows()
    add_trigger(warehouse, "BEFORE UPDATE", f"{body}; RETURN NEW")
    project.pipeline("merge", {"key": "id"})
    project.land(a="1,new\n2,b")
    assert f"{warehouse.table} keeps `v` from taking its new value" in project.fail()
    assert warehouse.rows() == before
