"""Slack messages."""

import html
import time
from typing import Any

from towpath.config.automations import LIGHTS, News
from towpath.errors import DataError, TransientError
from towpath.util.retries import RetryAfterError, call_with_retries, is_outage

BACK_OFF_SECONDS = (1, 2)
_SECTION_CHARACTERS = 3_000


def _escaped(text: str) -> str:
    """Escape the text, since a file called <!channel> would ping everyone, and cut it to fit a section."""
    escaped = html.escape(text, quote=False)
    if len(escaped) <= _SECTION_CHARACTERS:
        return escaped
    cut = escaped[: _SECTION_CHARACTERS - 1]
    return (cut[: cut.rfind("&")] if "&" in cut[-4:] else cut) + "…"


def send(webhook: Any, title: str, cause: str, effect: str, link: str | None, news: News) -> None:
    blocks = [
        {"type": "section", "text": {"type": "plain_text", "text": _escaped(text), "emoji": False}}
        for text in filter(None, [f"{LIGHTS[news]} {title}", cause, effect])
    ]
    if link:
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": f"<{_escaped(link)}|Open the run>"}})
    webhook.timeout = 10
    webhook.logger.disabled = True  # it logs the URL, which is the secret
    webhook.retry_handlers = []
    # A run that is being stopped must still tell Slack, so a stop does not end these pauses.
    call_with_retries(lambda: _post(webhook, _escaped(title), blocks), BACK_OFF_SECONDS, is_outage, sleep=time.sleep)


def _post(webhook: Any, text: str, blocks: list[dict[str, Any]]) -> None:
    try:
        reply = webhook.send(text=text, blocks=blocks)
    except OSError as error:
        raise TransientError(f"Slack could not be reached: {type(error).__name__}.") from None
    if reply.status_code == 200:
        return
    problem = f"{reply.status_code} {reply.body[:60]}"
    if reply.status_code != 429 and reply.status_code < 500:
        raise DataError(f"Slack refused the message: {problem}. Check the webhook's URL.")
    message = f"Slack could not be reached: {problem}."
    asked = str({key.lower(): value for key, value in reply.headers.items()}.get("retry-after", ""))
    raise RetryAfterError(message, min(int(asked), 30)) if asked.isdigit() else TransientError(message)
