"""The connectors that are installed, and their block types. A class is imported only when it is needed."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

lazy from prefect.blocks.core import Block

from towpath.core import Connector
from towpath.errors import ConfigError, listed

_OTHER_TYPES = {
    "slack-incoming-webhook": ("Slack webhook", "prefect_slack:SlackWebhook"),
    "secret": ("secret", "prefect.blocks.system:Secret"),
    "gcp-credentials": ("credentials", "prefect_gcp:GcpCredentials"),
    "aws-credentials": ("credentials", "prefect_aws:AwsCredentials"),
    "minio-credentials": ("credentials", "prefect_aws:MinIOCredentials"),
}
# prefect-gcp opens a connection that is never used here, and Google's client warns that it would be slow.
warnings.filterwarnings("ignore", "Cannot create a BigQuery Storage client")


@cache
def connectors() -> list[Connector]:
    found = []
    for entry in entry_points(group="towpath.connectors"):
        try:
            found.append(entry.load())
        except Exception as error:
            raise ConfigError(
                f"The connector {entry.value} cannot be imported: {error!r}. Repair or uninstall it."
            ) from None
    if not found:
        raise ConfigError("No connector is registered. Install towpath again, as with `pip install -e .`.")
    return found


def block_types() -> dict[str, tuple[str, str]]:
    """Return the role and the class of each type, by its slug."""
    return {each.block_type: (each.role, each.block_class) for each in connectors()} | _OTHER_TYPES


def types_in_role(role: str) -> list[str]:
    return [slug for slug, (its_role, _) in block_types().items() if its_role == role]


def block_class(slug: str) -> type[Block]:
    found: type[Block] = resolve_name(block_types()[slug][1])
    return found


def connector_for(slug: str, login: Callable[[], tuple[str, str]]) -> Connector | None:
    """`login` gives the block's driver and host. Return None if the type has no connector or the driver is unknown."""
    candidates = [each for each in connectors() if each.block_type == slug]
    if len(candidates) < 2:
        return next(iter(candidates), None)
    driver, host = login()
    if not (backend := driver.partition("+")[0]):
        return None
    by_host = [each for each in candidates if host.endswith(each.hosts)]
    matches = by_host or [each for each in candidates if backend in each.drivers]
    if len(matches) > 1:
        raise ConfigError(f"The connectors {listed(each.name for each in matches)} all claim {backend}. Keep only one.")
    if matches:
        return matches[0]
    return next((replace(each, name=backend) for each in candidates if not (each.hosts or each.drivers)), None)
