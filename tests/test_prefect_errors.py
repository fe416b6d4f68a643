"""What commands and block look-ups say when the Prefect API refuses them."""

from contextlib import contextmanager

import pytest

from support.web import answering, forward_to_prefect
from towpath.errors import DataError, TransientError


@contextmanager
def refusing(prefect_api, reply, path=""):
    """A proxy in front of the server, which gives the reply for every path that holds `path`."""
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with answering(lambda request: reply if path in request.path else forward_to_prefect(request, prefect_api)) as url:
        signed_in = url.replace("//", "//user:PRIVATE@")
        with temporary_settings({PREFECT_API_URL: f"{signed_in}/api", PREFECT_CLIENT_MAX_RETRIES: 0}):
            yield


@pytest.mark.parametrize("command", ["status", "setup", "check --connect", "blocks apply blocks.yaml", "run job"])
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((403, {"detail": "The key has expired"}), ["answered 403 Forbidden", "The key has expired"]),
        ((503, b"no healthy upstream", {"Content-Type": "text/plain"}), ["answered 503", "no healthy upstream"]),
    ],
)
def test_a_command_gives_the_status_and_detail(project, prefect_api, command, reply, words):
    project.pipeline()
    with refusing(prefect_api, reply):
        result = project.towpath(*command.split())
    assert result.status == 1 and all(each in result.err for each in words), result.err
    assert "did not answer" not in result.err and "PRIVATE" not in result.err


@pytest.mark.parametrize(("status", "kind"), [(401, DataError), (422, DataError), (500, TransientError)])
def test_a_look_up_is_retried_only_if_that_may_help_and_repeats_no_request(prefect_api, status, kind):
    from prefect.blocks.system import Secret

    from towpath.blocks.server import load_saved

    Secret(value="x").save("refused", overwrite=True)
    body = {"exception_message": "Not so.", "exception_detail": [{"input": "PRIVATE"}], "request_body": "PRIVATE"}
    with refusing(prefect_api, (status, body), "/name/refused"), pytest.raises(kind) as caught:
        load_saved("refused", "secret")
    said = caught.value.in_full()
    assert "block `refused`" in said and f"answered {status}" in said and "Not so." in said and "PRIVATE" not in said
