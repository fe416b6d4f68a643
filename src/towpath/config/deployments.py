"""Turn a pipeline into entries of prefect.yaml."""

from typing import Any

from towpath.config.files import AnyPipeline, entrypoint
from towpath.config.pipelines import DEPLOYMENT_KEYS

TAG = "towpath"  # the automations recognise our runs by this
PUBLISHED = "towpath.pipeline.published"
STARTING_SECONDS = 900  # how long a pod may take to start; its run keeps its concurrency slot for longer
SHARD_FLOW = "stage-shard"


def alert_tag(block: str) -> str:
    return f"alert:{block}"


def resource_of(pipeline: str) -> str:
    return f"towpath.pipeline.{pipeline}"


def deployments_of(pipeline: AnyPipeline) -> list[dict[str, Any]]:
    schedule: dict[str, Any] = {"slug": "cron", "cron": pipeline.schedule, "timezone": pipeline.timezone}
    if pipeline.paused is not None:
        schedule["active"] = not pipeline.paused
    earlier = " or ".join(pipeline.after)
    trigger = {
        "name": f"{pipeline.name} after {earlier}",
        "description": f"Starts {pipeline.name}, with the same date, when {earlier} has succeeded with something new.",
        "type": "event",
        "enabled": not pipeline.paused,
        "expect": [PUBLISHED],
        "match": {"prefect.resource.id": list(map(resource_of, pipeline.after))},
        "parameters": {name: f"{{{{ event.payload.{name} | string }}}}" for name in ("date", "started_by")},
    }
    alerts = [alert_tag(pipeline.alert_block)] if pipeline.alert_block else []
    main = {
        "name": pipeline.name,
        "description": pipeline.description or type(pipeline).__doc__,
        "tags": [TAG, *alerts, *pipeline.tags],
        "entrypoint": entrypoint(pipeline).replace(":", "."),
        "build": [],  # or `prefect deploy` offers to build an image
        "work_pool": {"name": pipeline.work_pool},
        "concurrency_limit": {"limit": 1, "grace_period_seconds": STARTING_SECONDS + 300},
        "schedules": [schedule] if pipeline.schedule else [],
        **({"triggers": [trigger]} if pipeline.after else {}),
        "parameters": {"pipeline": pipeline.model_dump(mode="json", exclude=DEPLOYMENT_KEYS, exclude_defaults=True)},
    }
    if pipeline.flow != "load-files" or pipeline.shards == 1:
        return [main]
    shard = {
        "name": f"{pipeline.name}-shard",
        "description": f"A share of a run of {pipeline.name}, which starts it.",
        "tags": [TAG],
        "entrypoint": "towpath.flows.stage_shard.stage_shard",
        "build": [],
        "work_pool": {"name": pipeline.work_pool},
        "schedules": [],
    }
    return [main, shard]
