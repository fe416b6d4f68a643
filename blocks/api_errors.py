"""The Prefect API's faults as towpath's errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from towpath.errors import DataError, TowpathError, TransientError

_WORTH_RETRYING = (408, 429)  # and every 5xx
_REMEDIES = {
    401: " Check PREFECT_API_KEY or PREFECT_API_AUTH_STRING.",
    403: " Check PREFECT_API_KEY or PREFECT_API_AUTH_STRING, and what that account may do.",
    404: " Check PREFECT_API_URL.",
}


@contextmanager
def prefect_errors(doing: str) -> Iterator[None]:
    """Raises TransientError if a retry may succeed, and DataError if the API refused the request."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, httpx.HTTPError):  # Prefect wraps some in errors of its own
            cause = cause.__cause__
        if not isinstance(cause, httpx.HTTPError):
            raise
        raise _translated(cause, doing) from None


def _translated(error: httpx.HTTPError, doing: str) -> TowpathError:
    failed = f"{doing} failed: the Prefect API at {error.request.url.netloc.decode()}"  # which has no password
    if not isinstance(error, httpx.HTTPStatusError):
        return TransientError(f"{failed} did not answer ({type(error).__name__}). Start it, or check PREFECT_API_URL.")
    reply = error.response
    kind = TransientError if reply.is_server_error or reply.status_code in _WORTH_RETRYING else DataError
    status = f"{reply.status_code} {httpx.codes.get_reason_phrase(reply.status_code)}".strip()
    return kind(f"{failed} answered {status}.{_REMEDIES.get(reply.status_code, '')}", _detail(reply))


def _detail(reply: httpx.Response) -> str:
    """The server's explanation alone, since the rest of a 422 repeats the request, which may hold a secret."""
    try:
        body = reply.json()
    except ValueError:  # from a proxy
        body = {"detail": reply.text} if reply.headers.get("Content-Type", "").startswith("text/plain") else {}
    said = (body.get("detail") or body.get("exception_message")) if isinstance(body, dict) else None
    return f"It said: {' '.join(said.split())[:300]}" if said and isinstance(said, str) else ""
