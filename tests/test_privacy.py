"""A secret appears nowhere. A cell's value appears only in the terminal and the run's log."""

import pytest

from support.project import LATEST_RUN
from support.servers import PASSWORD
from support.web import PrefectApi
from towpath.cli.prefect_api import drain

CELL = "SELECT 'planted-' || 'cell' AS v"  # so that the query, which is a parameter, does not hold it
HASH = {"hash": {"columns": "v", "key": "pepper"}}
SECRETS = ["planted-key", "planted-password", "hook-secret", PASSWORD]


@pytest.mark.parametrize(
    ("query", "keys", "password"),
    [
        (
            CELL,
            {"filters": [HASH], "checks": {"row_conditions": "v = ''"}},
            None,
        ),
        (f"{CELL} UNION ALL {CELL}", {"checks": {"unique_key": "v"}}, None),
        (f"SELECT v::int FROM ({CELL}) AS t", {}, None),
        (CELL, {"filters": [{"where": "v::INT > 0"}]}, None),
        (CELL, {"filters": [{"python": "fussy:step"}]}, None),
        (CELL, {}, "planted-password"),
    ],
    ids=["hash", "check", "query", "where", "python", "login"],
)
def test_what_is_planted_stays_where_it_may(project, origin, slack, prefect_api, query, keys, password):
    project.write("fussy.py", "import towpath\n@towpath.python_filter\ndef step(frame):\n    int(frame.v[0])\n")
    project.add_blocks(pepper={"type": "secret", "value": "planted-key"})
    project.copy(origin, query, alert="alerts", **keys)
    login = origin.block["connection_info"] | {"password": password or PASSWORD}
    project.add_blocks(origin=origin.block | {"connection_info": login})
    said = project.fail()
    drain()
    api = PrefectApi(prefect_api)
    (run,) = api.post("/flow_runs/filter", json=LATEST_RUN).json()
    logs, artifacts = (
        api.post(f"/{kind}/filter", json={kind: {"flow_run_id": {"any_": [run["id"]]}}}).json()
        for kind in ("logs", "artifacts")
    )
    assert logs and artifacts and slack.messages
    assert "planted-cell" not in str([run, artifacts, slack.messages])
    assert [each for each in SECRETS if each in str([run, artifacts, slack.messages, said, logs])] == []
