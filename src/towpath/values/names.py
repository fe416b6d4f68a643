"""How column names are compared."""

import unicodedata
from collections import Counter
from collections.abc import Iterable


def fold(name: str) -> str:
    """The form in which two names are the same: without case, outer spaces or differently composed accents."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(map(fold, names)).items() if count > 1]
