"""A block by its name: from the blocks file, if one was given, or else from the Prefect server."""

import os
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from towpath.blocks.file import BlocksFile
lazy from towpath.blocks.server import load_saved

# In the environment, so that a hook finds the file too, even in the process that outlives a crash.
BLOCKS_FILE = "TOWPATH_BLOCKS"
given_path: ContextVar[Path | None] = ContextVar("given_path", default=None)  # for one call of `towpath.run`


def blocks_path() -> Path | None:
    return given_path.get() or (Path(path) if (path := os.environ.get(BLOCKS_FILE)) else None)


def blocks_file() -> BlocksFile | None:
    return BlocksFile(path) if (path := blocks_path()) else None


def find(name: str, role: str) -> tuple[str, Any]:
    """Return the block's type and the block."""
    if file := blocks_file():
        return file.type_in_role(name, role), file.block(name)
    block = load_saved(name, role)
    return block.get_block_type_slug(), block
