"""A folder on this machine."""

from towpath.core import Connector

connector = Connector(
    "Local folder",
    "local-file-system",
    "prefect.filesystems:LocalFileSystem",
    store="towpath.connectors.local.store:from_block",
    local_path="basepath",
)
