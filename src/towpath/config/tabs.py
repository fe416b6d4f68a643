"""A spreadsheet's tab, as a source or a destination."""

import builtins
import re
from functools import reduce
from typing import Annotated

from towpath.config.base import BlockName, Model, Name, checked_by


def _columns(text: str) -> range:
    """Parse a range such as A:F. openpyxl could, but importing it would slow `towpath check`."""
    found = re.fullmatch("([A-Z]{1,3}):([A-Z]{1,3})", text.upper())
    ends = [reduce(lambda n, letter: n * 26 + ord(letter) - 64, each, 0) for each in (found.groups() if found else ())]
    if not ends or not ends[0] <= ends[1] <= 16_384:
        raise ValueError(f"`{text}` is refused: give whole columns, such as A:F")
    return range(ends[0] - 1, ends[1])


class Tab(Model):
    """A spreadsheet's tab."""

    workbook: BlockName
    """A `google-sheet` or `excel-workbook` block."""
    tab: Name
    """The tab's name. It may hold `{date}`."""
    range: Annotated[str, checked_by(_columns)] | None = None
    """Columns, such as A:F. Those outside are left alone."""

    @property
    def positions(self) -> builtins.range | None:
        """Return the positions of the columns in `range`, counted from 0."""
        return _columns(self.range) if self.range else None
