"""How column names are compared."""

import unicodedata
from collections import Counter
from collections.abc import Iterable


def fold(name: str) -> str:
    """Normalise a name for comparison, ignoring case, outer spaces and how accents are composed."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(map(fold, names)).items() if count > 1]
