"""Find JSON objects that have a key twice, since a decoder or a database would silently keep only one value.

Every key is followed by a colon. So text that has as many colons as what was decoded from it has lost no key, and
only other text needs a closer look.
"""

import json
from contextlib import suppress
from itertools import count, pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from towpath.values.arrays import Numbers, joined, text_bytes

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
    """Return the positions of the JSON texts in which some object has a key twice."""
    if colons(text_bytes(documents)[0]) < 2:
        return np.empty(0, np.int64)
    data, offsets = text_bytes(joined(documents.fill_null("0"), ","))
    text, edges = data.tobytes(), [*offsets[:-1:_VALUES_AT_ONCE].tolist(), len(data)]
    found = []
    for first, (start, end) in zip(count(0, _VALUES_AT_ONCE), pairwise(edges)):
        if _may_lose_keys(b"[%b]" % text[start : end - 1]):
            some = enumerate(documents[first : first + _VALUES_AT_ONCE].to_pylist(), first)
            found += [at for at, each in some if each and repeats_key(each, nested=True)]
    return np.array(found, np.int64)


def _may_lose_keys(written: bytes) -> bool:
    try:
        kept = msgspec.json.encode(msgspec.json.decode(written))
    except msgspec.DecodeError, RecursionError:  # such as a number that no float can hold
        return True
    return kept != written and (rb"\u003" in written or kept.count(b":") != written.count(b":"))
