"""The server's automations, for what a run cannot report itself."""

from typing import Any

from towpath.config.deployments import TAG, alert_tag

HANDLED = "towpath.alert.handled"
SILENT_SECONDS = 600  # over three of Prefect's heartbeats
STARTING_SECONDS = 900
HOOK_SECONDS = 300
_RUN = "prefect.flow-run"
_ENDINGS = [f"{_RUN}.{name}" for name in ("Completed", "Failed", "TimedOut", "Crashed", "Cancelled", "AwaitingRetry")]
_ESCAPED = "replace('&', '&amp;') | replace('<', '&lt;') | replace('>', '&gt;')"


def crash_automation(block: str) -> str:
    return f"towpath: tell {block} of a crash"


def _tagged(tag: str, **trigger: Any) -> dict[str, Any]:
    return {"type": "event", "match_related": {"prefect.resource.id": f"prefect.tag.{tag}"}, "threshold": 1} | trigger


def _missing(tag: str, after: list[str], expected: list[str], seconds: int) -> dict[str, Any]:
    each_run = {"match": {"prefect.resource.id": f"{_RUN}.*"}, "for_each": ["prefect.resource.id"]}
    return _tagged(tag, posture="Proactive", after=after, expect=expected, within=seconds, **each_run)


def _at_most_every(tag: str, event: str, seconds: int) -> dict[str, Any]:
    return _tagged(
        tag, posture="Reactive", expect=[event], within=seconds, for_each=["related:deployment:prefect.resource.id"]
    )


def watchdogs() -> list[dict[str, Any]]:
    """They call a run crashed, which also lets its deployment's next run start."""

    def crashing(name: str, after: list[str], expected: list[str], seconds: int, message: str) -> dict[str, Any]:
        action = {"type": "change-flow-run-state", "state": "CRASHED", "message": message}
        return {
            "name": f"towpath: {name}",
            "trigger": _missing(TAG, after, expected + _ENDINGS, seconds),
            "actions": [action],
        }

    alive = [f"{_RUN}.Running", f"{_RUN}.heartbeat"]
    return [
        crashing("end silent runs", alive[1:], alive[1:], SILENT_SECONDS, "It stopped sending heartbeats."),
        crashing(
            "end runs that never start",
            [f"{_RUN}.Pending"],
            alive,
            STARTING_SECONDS,
            "Its pod or process never started.",
        ),
    ]


def notifiers(block: str, webhook_id: str) -> list[dict[str, Any]]:
    def telling(name: str, trigger: dict[str, Any], text: str) -> dict[str, Any]:
        words = f"(('\N{LARGE RED CIRCLE} ' ~ deployment.name ~ {text}) | {_ESCAPED})"
        link = "(flow_run | ui_url)"
        payload = f"{{{{ {{'text': {words} ~ ('\\n<' ~ {link} ~ '|Open the run>' if {link} else '')}} | tojson }}}}"
        action = {"type": "call-webhook", "block_document_id": webhook_id, "payload": payload}
        return {"name": name, "trigger": trigger, "actions": [action]}

    tag = alert_tag(block)
    return [
        telling(
            crash_automation(block),
            _at_most_every(tag, f"{_RUN}.Crashed", 3_600),
            "' crashed\\n' ~ (flow_run.state.message or '')[:500] ~ '\\nEach table is as it was, or fully loaded.'",
        ),
        telling(
            f"towpath: tell {block} of a run that no worker took",
            _at_most_every(tag, f"{_RUN}.Late", 6 * 3_600),
            "' is late\\nNo worker has taken its run. Check that one is running for its work pool.'",
        ),
        telling(
            f"towpath: tell {block} of a failure that the run could not report",
            _missing(tag, [f"{_RUN}.Failed", f"{_RUN}.TimedOut"], [HANDLED], HOOK_SECONDS),
            "' failed\\nThe run itself could not reach Slack. Its log has the cause.'",
        ),
    ]
