"""The totals that close a report, which would double every sum if they were loaded."""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

from towpath.parsing.layout import Layout
from towpath.parsing.raw import BadRow, Rows

CLOSING_ROWS = 30  # how far from a file's end a total is looked for
_LABEL = re.compile(
    r"(?:(?:grand |sub[ -]?)?totals?|sum|(?:gesamt|zwischen)?summe|gesamt|total g[eé]n[eé]ral"
    r"|合計|総計|総合計|小計|합계|총계|소계|合计|总计|小计) ?(?:\(.*\))? ?[:：]?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+−($€£¥￥₩ ]*\d[\d.,'’\s]*(?:[eE][-+]?\d+)?[-)%$€£円원 ]*")
_TOTAL = "the row looks like a total of those above it. Remove it, or set `format.total_row: keep`"
_FOOTNOTE = "the row looks like a footnote under a total. Remove it, or set `format.total_row: keep`"


def without_totals(end: Sequence[Rows], null_values: Sequence[str]) -> list[Rows]:
    """Turn the totals in a file's last stretches into bad rows, and the footnotes under them too."""
    nothing = {"", "-", *null_values}
    backwards = ((at, *row) for at in reversed(range(len(end))) for row in end[at].backwards())
    closing: list[tuple[int, BadRow]] = []
    up_to_a_total = 0
    for at, record, texts in islice(backwards, CLOSING_ROWS):
        cells = ["" if text.strip() in nothing else text.strip() for text in texts]
        if _is_total(cells, end[at].layout):
            closing.append((at, BadRow(record, _TOTAL)))
            up_to_a_total = len(closing)
        elif _is_footnote(cells, end[at].layout):
            closing.append((at, BadRow(record, _FOOTNOTE)))
        else:
            break
    stretches = list(end)
    for at, row in closing[:up_to_a_total]:
        stretches[at] = stretches[at].without(np.equal(stretches[at].records, row.record), [row])
    return stretches


def _is_total(cells: list[str], layout: Layout) -> bool:
    """A row with gaps is a total even if it has a remark in a column that is not read."""
    read = [cells[field.position] for field in layout.fields if field.position < len(cells)]
    return _is_label_and_numbers(cells) or (sum(map(bool, cells)) < layout.named and _is_label_and_numbers(read))


def _is_label_and_numbers(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    words = [cell for cell in filled if not _NUMBER.fullmatch(cell)]
    return 0 < len(words) < len(filled) and all(map(_LABEL.fullmatch, words))


def _is_footnote(cells: list[str], layout: Layout) -> bool:
    filled = list(filter(None, cells))
    if len(cells) < layout.width or not filled or filled[0].endswith(":"):
        return True
    return 2 * len(filled) <= layout.named and not any(map(_NUMBER.fullmatch, filled))
