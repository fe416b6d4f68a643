"""Telling one source from another in a destination's record."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


def digest(value: object) -> str:
    """Hash anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


@dataclass(frozen=True)
class SourceId:
    """A database or workbook, whatever its block is called. It holds no secret."""

    kind: str  # for a database, sqlglot's name for its dialect
    address: Sequence[object] | Path  # a server and a database on it, or a local file
    format_1: Sequence[object] = ()  # what records of format 1 knew it by
    login: Sequence[object] = ()  # whatever else can change what a query means there, such as the user

    @property
    def uri(self) -> str:
        if isinstance(self.address, Path):
            return f"file://{self.address.resolve().as_posix()}"
        return digest([self.kind, *self.address])[:32]


def is_vacated(uri: str) -> bool:
    """Say whether a URI names a local file or folder that is no longer there."""
    return uri.startswith("file://") and not Path(uri.removeprefix("file://")).exists()


def asset(block: str, name: str) -> str:
    """Return the Prefect asset key of a file, table or tab. Every flow spells a block's name alike."""
    return f"towpath://{block}/" + re.sub(r"[^-./*=\w]", "_", name.lower())[:300]
