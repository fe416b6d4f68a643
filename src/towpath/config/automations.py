"""The server's automations, for what a run cannot report itself."""

from typing import Any, Literal

from towpath.config.deployments import STARTING_SECONDS, TAG, alert_tag

News = Literal["good", "warning", "bad"]
LIGHTS = {"good": "\N{LARGE GREEN CIRCLE}", "warning": "\N{LARGE YELLOW CIRCLE}", "bad": "\N{LARGE RED CIRCLE}"}
HANDLED = "towpath.alert.handled"
SILENT_SECONDS = 600  # over three of Prefect's heartbeats
HOOK_SECONDS = 300
_RUN = "prefect.flow-run"
LOST = "Lost"  # the state of a killed run that a later run has made up for; it sends no alert
TRIAL_PREFIX = "trial of "  # starts a trial's name; a tag would not do, as events carry the deployment's tags too
_NO_TRIAL = {"match": {"prefect.resource.id": f"{_RUN}.*", "prefect.resource.name": f"!{TRIAL_PREFIX}*"}}
_ENDED = ("Completed", "Failed", "TimedOut", "Crashed", "Cancelled", "AwaitingRetry", LOST)
_ENDINGS = [f"{_RUN}.{name}" for name in _ENDED]
_ESCAPED = "replace('&', '&amp;') | replace('<', '&lt;') | replace('>', '&gt;')"


def crash_automation(block: str) -> str:
    return f"towpath: tell {block} of a crash"


def late_automation(block: str) -> str:
    return f"towpath: tell {block} of a run that no worker took"


def _trigger(tag: str, **trigger: Any) -> dict[str, Any]:
    return {"type": "event", "match_related": {"prefect.resource.id": f"prefect.tag.{tag}"}, "threshold": 1} | trigger


def _when_missing(tag: str, after: list[str], expected: list[str], seconds: int) -> dict[str, Any]:
    each_run = {"match": {"prefect.resource.id": f"{_RUN}.*"}, "for_each": ["prefect.resource.id"]}
    return _trigger(tag, posture="Proactive", after=after, expect=expected, within=seconds, **each_run)


def _at_most_every(tag: str, event: str, seconds: int) -> dict[str, Any]:
    return _trigger(
        tag, posture="Reactive", expect=[event], within=seconds, for_each=["related:deployment:prefect.resource.id"]
    )


def _when_lease_lost(tag: str) -> dict[str, Any]:
    """Prefect cancels a run that is about to start if the server has forgotten its lease, as it does in a restart."""
    about = {"prefect.resource.id": f"{_RUN}.*", "prefect.state-message": "Deployment concurrency slot lost*"}
    return _trigger(
        tag, posture="Reactive", expect=[f"{_RUN}.Cancelled"], match=about, for_each=["prefect.resource.id"]
    )


def watchdogs() -> list[dict[str, Any]]:
    """Return the automations that end or requeue stuck runs. Ending one lets its deployment's next run start."""

    def crash(name: str, after: str, expected: list[str], seconds: int, message: str) -> dict[str, Any]:
        description = f"Marks a run as crashed after {seconds // 60} minutes, with the message: {message}"
        trigger = _when_missing(TAG, [after], expected + _ENDINGS, seconds)
        action = {"type": "change-flow-run-state", "state": "CRASHED", "message": message}
        return {"name": f"towpath: {name}", "description": description, "trigger": trigger, "actions": [action]}

    pending, beat, alive = f"{_RUN}.Pending", f"{_RUN}.heartbeat", [f"{_RUN}.Running", f"{_RUN}.heartbeat"]
    requeue = {"type": "change-flow-run-state", "state": "SCHEDULED", "message": "It lost its turn.", "force": True}
    return [
        crash("end silent runs", beat, [beat], SILENT_SECONDS, "It stopped sending heartbeats."),
        crash("end runs that never start", pending, alive, STARTING_SECONDS, "Its pod or process never started."),
        {
            "name": "towpath: queue runs again that lost their turn",
            "description": "Schedules a run again that Prefect cancelled because its concurrency lease was lost.",
            "trigger": _when_lease_lost(TAG),
            "actions": [requeue],
        },
    ]


def notifiers(block: str, webhook_id: str) -> list[dict[str, Any]]:
    def notifier(name: str, when: str, trigger: dict[str, Any], text: str, news: News = "bad") -> dict[str, Any]:
        words = f"(('{LIGHTS[news]} ' ~ deployment.name ~ {text}) | {_ESCAPED})"
        link = "(flow_run | ui_url)"
        payload = f"{{{{ {{'text': {words} ~ ('\\n<' ~ {link} ~ '|Open the run>' if {link} else '')}} | tojson }}}}"
        action = {"type": "call-webhook", "block_document_id": webhook_id, "payload": payload}
        return {"name": name, "description": f"Tells Slack {when}.", "trigger": trigger, "actions": [action]}

    tag = alert_tag(block)
    return [
        notifier(
            crash_automation(block),
            "when a run crashes, and then hourly at most until its pipeline recovers",
            _at_most_every(tag, f"{_RUN}.Crashed", 3_600) | _NO_TRIAL,
            "' crashed\\n' ~ (flow_run.state.message or '')[:500] ~ '\\nEach table is as it was, or fully loaded.'",
        ),
        notifier(
            late_automation(block),
            "when a run is late, and then every 6 hours at most until its pipeline recovers",
            _at_most_every(tag, f"{_RUN}.Late", 6 * 3_600),
            "' is late\\nNo worker has taken its run. Check that one is running for its work pool.'",
        ),
        notifier(
            f"towpath: tell {block} of a failure that the run could not report",
            "when a run has failed and could not say so itself",
            _when_missing(tag, [f"{_RUN}.Failed", f"{_RUN}.TimedOut"], [HANDLED], HOOK_SECONDS) | _NO_TRIAL,
            "' failed\\nThe run itself could not reach Slack. Its log has the cause.'",
        ),
        notifier(
            f"towpath: tell {block} of a run that lost its turn",
            "when Prefect cancels a run because its concurrency lease was lost",
            _when_lease_lost(tag),
            "' was cancelled by Prefect, and is queued again\\nThe server forgot its turn, as it does in a restart.'",
            "warning",
        ),
    ]
