"""Slack messages."""

import html
import time
from dataclasses import dataclass
from typing import Any

from towpath.config.automations import LIGHTS, News
from towpath.errors import DataError, TransientError

TRIES = 3
_SECTION_CHARACTERS = 3_000


@dataclass(frozen=True)
class Alert:
    title: str
    cause: str
    effect: str
    link: str | None
    news: News = "bad"


def _escaped(text: str) -> str:
    """Or a file called <!channel> would ping everyone."""
    escaped = html.escape(text, quote=False)
    if len(escaped) <= _SECTION_CHARACTERS:
        return escaped
    cut = escaped[: _SECTION_CHARACTERS - 1]
    return (cut[: cut.rfind("&")] if "&" in cut[-4:] else cut) + "…"


def send(webhook: Any, alert: Alert) -> None:
    blocks = [
        {"type": "section", "text": {"type": "plain_text", "text": _escaped(text), "emoji": False}}
        for text in filter(None, [f"{LIGHTS[alert.news]} {alert.title}", alert.cause, alert.effect])
    ]
    if alert.link:
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": f"<{_escaped(alert.link)}|Open the run>"}})
    webhook.timeout = 10
    webhook.logger.disabled = True  # it logs the URL, which is the secret
    webhook.retry_handlers = []
    for attempt in range(1, TRIES + 1):
        wait = float(attempt)
        try:
            reply = webhook.send(text=_escaped(alert.title), blocks=blocks)
        except OSError as error:
            problem = type(error).__name__
        else:
            if reply.status_code == 200:
                return
            problem = f"{reply.status_code} {reply.body[:60]}"
            if reply.status_code != 429 and reply.status_code < 500:
                raise DataError(f"Slack refused the message: {problem}. Check the webhook's URL.")
            asked = str({key.lower(): value for key, value in reply.headers.items()}.get("retry-after", ""))
            wait = min(int(asked), 30) if asked.isdigit() else wait
        if attempt < TRIES:
            time.sleep(wait)
    raise TransientError(f"Slack could not be reached: {problem}.")
