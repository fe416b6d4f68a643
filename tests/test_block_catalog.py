"""Blocks on a Prefect server that has neither towpath nor any collection installed."""

import json
import os
import subprocess

import pytest

from support import servers
from support.aws import Uploads
from support.project import ID_AND_TEXT
from support.web import PrefectApi
from towpath.blocks.registry import block_types

OWN = {slug for slug, (_, path) in block_types().items() if path.startswith("towpath.")}


def make_as_the_ui_does(api, name, entry, made):
    """From the type's latest schema. A field that the schema says holds a block gets a reference to one."""
    kind = api.get(f"/block_types/slug/{entry['type']}").json()["id"]
    schema = api.post("/block_schemas/filter", json={"block_schemas": {"block_type_id": {"any_": [kind]}}}).json()[0]
    fields, data = schema["fields"], {key: value for key, value in entry.items() if key != "type"}
    assert set(fields.get("required", [])) <= data.keys() <= fields["properties"].keys()
    for key in data.keys() & fields["block_schema_references"].keys():
        data[key] = {"$ref": {"block_document_id": made[data[key]]}}
    document = {"name": name, "block_type_id": kind, "block_schema_id": schema["id"], "data": data}
    made[name] = api.post("/block_documents/", json=document).json()["id"]


@pytest.mark.heavy
@pytest.mark.destinations("redshift")
def test_blocks_made_from_the_catalog_are_used_by_runs(project, warehouse, aws, google, tmp_path_factory):
    uploads = Uploads(aws)
    key = json.loads((project.folder / google.blocks["gcp"]["service_account_file"]).read_text())
    gcp = {"type": "gcp-credentials", "service_account_info": key}
    credentials = aws.credentials | {"aws_secret_access_key": "PRIVATE"}
    project.add_blocks(**(uploads.blocks | google.blocks | {"gcp": gcp, "aws": credentials}))
    into = {"database": "warehouse", "table": warehouse.table, "mode": "append"}
    routes = [{"match": "csv", "columns": ID_AND_TEXT, "destination": into}]
    pipeline = {"flow": "route-files", "source": {"store": "uploads", "queue": "upload-events"}, "routes": routes}
    project.write("deployments/ingest.yaml", json.dumps(pipeline))
    project.to_tab(f"SELECT * FROM {warehouse.table} ORDER BY id")

    with servers.prefect_server(tmp_path_factory.mktemp("bare"), "--no-ui", "--no-services", bare=True) as url:
        api, environment = PrefectApi(f"{url}/api"), os.environ | {"PREFECT_API_URL": f"{url}/api"}

        def towpath(*arguments):
            done = subprocess.run([servers.BIN / "towpath", *arguments], env=environment, capture_output=True)
            assert done.returncode == 0 and b"Warning" not in done.stderr, done.stderr.decode()

        def catalog():
            return {each["slug"] for each in api.post("/block_types/filter").json()}

        def assert_secrets_are_hidden():
            shown = api.post("/block_documents/filter").text
            assert "********" in shown and "PRIVATE" not in shown and "hook-secret" not in shown

        assert len(OWN) == 5 and not OWN & catalog()
        towpath("setup", "--type", "process")
        assert block_types().keys() <= catalog()

        made = {}
        for name in ("aws", "gcp", "alerts", "login", "staging", "uploads", "upload-events", "warehouse", "reports"):
            make_as_the_ui_does(api, name, project.blocks[name], made)
        assert_secrets_are_hidden()
        uploads.put("a.csv", "id,v\n1,a\n")
        towpath("run", "ingest")
        assert (warehouse.rows(), uploads.queued) == ([(1, "a")], 0)
        towpath("run", "job")
        assert google.rows("Report") == [["id", "v"], [1, "a"]]

        # The same blocks from a file.
        for id in reversed(made.values()):
            api.delete(f"/block_documents/{id}")
        towpath("blocks", "apply", "blocks.yaml")
        assert_secrets_are_hidden()
        towpath("check", "--connect")
