"""A block by its name: from the blocks file, if one was given, or else from the Prefect server."""

import os
from pathlib import Path
from typing import Any

from towpath.blocks.catalog import ROLES
from towpath.blocks.file import BlocksFile
from towpath.errors import ConfigError

# In the environment, so that a hook finds the file too, even in the process that outlives a crash.
BLOCKS_FILE = "TOWPATH_BLOCKS"


def find(name: str, role: str) -> tuple[str, Any]:
    """Its type, and the block."""
    if path := os.environ.get(BLOCKS_FILE):
        file = BlocksFile(Path(path))
        if (slug := file.type_of(name)) not in ROLES[role]:
            raise ConfigError(f"{path}: `{name}` is a {slug}, but must be a {role}: {', '.join(ROLES[role])}.")
        return slug, file.block(name)
    from towpath.blocks.server import load_saved

    block = load_saved(name, role)
    return block.get_block_type_slug(), block
