"""towpath setup"""

from argparse import Namespace
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
lazy from prefect.blocks.webhook import Webhook
lazy from prefect.client.orchestration import get_client

from towpath.cli.prefect_api import prefect_api
from towpath.config.automations import notifiers, watchdogs
from towpath.config.files import DEPLOYMENTS, pipeline_files, read_pipeline
from towpath.errors import ConfigError
lazy from towpath.blocks.lookup import find
lazy from towpath.blocks.server import register_types

JOB_TEMPLATE = "kubernetes/job-template.yaml"


def main(options: Namespace) -> int:
    with prefect_api():
        set_up(options.type, options.image)
    return 0


def set_up(kind: str | None, image: str | None = None) -> None:
    pipelines = list(map(read_pipeline, pipeline_files()))
    # First, so that an `alert` block that is still missing can then be made in the UI.
    print(f"Block types: {', '.join(register_types())}")
    blocks = sorted({each.alert_block for each in pipelines if each.alert_block})
    automations = watchdogs() + [each for block in blocks for each in notifiers(block, _webhook(block))]
    with get_client(sync_client=True) as client:
        for name in sorted({each.work_pool for each in pipelines}) or ["towpath"]:
            print(f"Work pool {name}: {_pool(client, name, kind, image)}")
        for automation in automations:
            print(f"Automation {automation['name']}: {_automation(client, automation)}")


def _webhook(alert: str) -> str:
    """The same URL in a block of Prefect's own, since the server may lack prefect-slack."""
    webhook = Webhook(url=find(alert, "Slack webhook")[1].url, headers={"Content-Type": "application/json"})
    return str(webhook.save(f"{alert}-automations", overwrite=True))


def _template(kind: str) -> dict[str, Any]:
    if kind == "process":
        configuration = {"command": "{{ command }}", "env": "{{ env }}", "working_dir": str(Path.cwd())}
        return {
            "job_configuration": configuration,
            "variables": {"properties": {"command": {}, "env": {"type": "object"}}},
        }
    own = DEPLOYMENTS / JOB_TEMPLATE
    return dict(yaml.safe_load((own if own.exists() else files("towpath.deployments") / JOB_TEMPLATE).read_bytes()))


def _pool(client: Any, name: str, kind: str | None, image: str | None) -> str:
    found = client.request("POST", "/work_pools/filter", json={"work_pools": {"name": {"any_": [name]}}}).json()
    old = found[0] if found else None
    if old and kind not in (None, old["type"]):
        raise ConfigError(f"The work pool {name} is of type {old['type']}. Delete it, or name another in `work_pool`.")
    if old and old["type"] != "kubernetes":
        return "left as it is"
    template = _template(kind := kind or "kubernetes")
    if kind == "kubernetes":
        was = old and old["base_job_template"].get("variables", {}).get("properties", {}).get("image", {}).get(
            "default"
        )
        setting = template["variables"]["properties"]["image"]
        setting["default"] = image or was or setting["default"]
    if old:
        client.request("PATCH", f"/work_pools/{name}", json={"base_job_template": template})
    else:
        client.request("POST", "/work_pools/", json={"name": name, "type": kind, "base_job_template": template})
    return "up to date" if old else "created"


def _automation(client: Any, wanted: dict[str, Any]) -> str:
    found = client.request("POST", "/automations/filter", json={"automations": {"name": {"any_": [wanted["name"]]}}})
    for old in found.json():
        client.request("PUT", f"/automations/{old['id']}", json=wanted | {"enabled": old["enabled"]})
        return "up to date"
    client.request("POST", "/automations/", json=wanted)
    return "created"
