"""JSON objects that have one key twice, of which a decoder or a database keeps one value without a word.

Every key is followed by a colon. So text that has as many colons as what was decoded from it has lost no key, and
only other text needs a closer look.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import Numbers, flags, text_bytes

_VALUES_AT_ONCE = 64


def colons(text: bytes | Numbers) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(":")))


def repeats_key(text: bytes | str, *, nested: bool) -> bool:
    """Whether the outermost object has a key twice, or with `nested` whether any does."""
    repeats = [False]

    def judge(pairs: list[tuple[str, Any]]) -> None:
        repeats.append(len(dict(pairs)) < len(pairs))

    with suppress(ValueError, RecursionError):  # whether it is JSON at all is judged elsewhere
        json.loads(text, object_pairs_hook=judge, parse_int=str)
    return any(repeats) if nested else repeats[-1]


def with_repeated_keys(documents: pa.Array) -> Numbers:
    """The positions of the JSON texts in which some object has a key twice."""
    if colons(text_bytes(documents)[0]) < 2:
        return np.empty(0, np.int64)
    suspects = np.flatnonzero(flags(pc.match_like(documents, "%:%,%:%")))
    return suspects[list(_repeating(documents.take(suspects).to_pylist()))]


def _repeating(texts: list[str]) -> Iterator[int]:
    for first in range(0, len(texts), _VALUES_AT_ONCE):
        some = texts[first : first + _VALUES_AT_ONCE]
        written = f"[{','.join(some)}]".encode()
        with suppress(msgspec.DecodeError, RecursionError):
            kept = msgspec.json.encode(msgspec.json.decode(written))
            if kept == written or (rb"\u003" not in written and kept.count(b":") == written.count(b":")):
                continue
        yield from (at for at, text in enumerate(some, first) if repeats_key(text, nested=True))
