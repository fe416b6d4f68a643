"""Track what Slack has been told of one pipeline, by its runs and by the server's automations."""

import datetime as dt
import re
import time
from contextlib import suppress
from typing import Any

from prefect.client.schemas.objects import FlowRun

from towpath.config.automations import crash_automation, late_automation
from towpath.core.identity import digest
from towpath.errors import TowpathError
from towpath.flows.runtime import server
from towpath.flows.runtime.standing import Standing

REMINDER_SECONDS = 6 * 3_600
MOST_CAUSES = 10  # Slack is told of at most this many causes within that time.
_moment = dt.datetime.fromisoformat


class SlackThread:
    """If Prefect cannot be reached, Slack is assumed to know nothing, so that an outage silences no failure."""

    def __init__(self, standing: Standing, flow_run: FlowRun, block: str) -> None:
        self._variable = standing.variable("failing")
        self._block = block
        saved: dict[str, Any] = {}
        self.automations: list[dict[str, Any]] = []
        self.other_runs: list[dict[str, Any]] = []
        self.told_by_server: set[str] = set()  # the automations that have spoken since a run last spoke or succeeded
        with suppress(TowpathError):
            saved = server.read_variable(self._variable) or {}
            if standing.deployment:
                self.automations = server.automations(crash_automation(block), late_automation(block))
                self.other_runs = server.other_runs(flow_run, standing.deployment["id"])
                self._listen_to_server(standing.deployment, saved.get("told_at", 0))
        self.failures: int = saved.get("failures", 0)
        self.untold: list[str] = saved.get("untold", [])  # troubles whose end Slack could not be told
        self._told_at: float = saved.get("told_at", 0)
        recent = time.time() - REMINDER_SECONDS
        self._causes: dict[str, float] = {key: at for key, at in saved.get("causes", {}).items() if at > recent}

    def _listen_to_server(self, deployment: dict[str, Any], told_at: float) -> None:
        successes = [_moment(each["start_time"]) for each in self.other_runs if each["state_type"] == "COMPLETED"]
        since = max([dt.datetime.fromtimestamp(told_at, dt.UTC), _moment(deployment["created"]), *successes])
        # The server takes a few seconds to keep an event, so the latest crash may have none yet.
        crashes = [_moment(each["state"]["timestamp"]) for each in self.other_runs if each["state_name"] == "Crashed"]
        if any(moment > since for moment in crashes):
            self.told_by_server.add(crash_automation(self._block))
        for event in server.firings(self.automations, since) if self.automations else ():
            if f"prefect.deployment.{deployment['id']}" in event["payload"]["triggering_labels"].values():
                self.told_by_server.add(event["resource"]["prefect.resource.name"])

    def is_news(self, cause: str) -> bool:
        return bool(self.told_by_server) or (_key(cause) not in self._causes and len(self._causes) < MOST_CAUSES)

    def note_told(self, cause: str | None) -> None:
        """Note that Slack was told of this cause or, with None, of a recovery. Let the automations fire again."""
        self._told_at, self.untold = time.time(), []
        self._causes = self._causes | {_key(cause): self._told_at} if cause else {}
        with suppress(TowpathError):
            for automation in self.automations:
                if automation["name"] in self.told_by_server:
                    server.rearm(automation)

    def save(self) -> None:
        causes = dict(list(self._causes.items())[-MOST_CAUSES:])
        with suppress(TowpathError):
            server.save_variable(
                self._variable,
                {"failures": self.failures, "told_at": self._told_at, "causes": causes, "untold": self.untold},
            )


def _key(cause: str) -> str:
    """Hash a cause. Two that differ only in their numbers, such as a count or a time, get the same hash."""
    return digest(sorted(set(re.sub(r"\d[\d,]*", "0", cause).splitlines())))[:16]
