"""Find the total rows that end a report, which would double every sum if they were loaded."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from towpath.formats.layout import Layout
from towpath.formats.raw import BadRow, Rows

_CLOSING_ROWS = 30  # how far from a file's end a total is looked for
_MOST_HELD = 5  # stretches, so that a file of huge rows does not fill the memory
_LABEL = re.compile(
    r"(?:(?:grand |sub[ -]?)?totals?|sum|(?:gesamt|zwischen)?summe|gesamt|total g[eé]n[eé]ral"
    r"|合計|総計|総合計|小計|합계|총계|소계|合计|总计|小计) ?(?:\(.*\))? ?[:：]?",
    re.IGNORECASE,
)
# How a line under a total begins if it is about the report, even though it is as full as a row.
_REMARK = re.compile(
    r"(?:rows?|records?|lines?|items|entries|count|(?:number|no\.?) of|totals?|average|avg|mean|median|min(?:imum)?"
    r"|max(?:imum)?|page|generated|exported|printed|created|(?:run|report) (?:date|time|on|at|by)|as (?:of|at)|source"
    r"|notes?|checksum|end of|anzahl|durchschnitt|seite|nombre de|moyenne)(?![^\W_])|件数|平均|건수|평균|行数",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+−($€£¥￥₩ ]*\d[\d.,'’\s]*(?:[eE][-+]?\d+)?[-)%$€£円원 ]*")
_TOTAL = "the row looks like a total of those above it. Remove it, or set `format.total_row: keep`"
_FOOTNOTE = "the row looks like a footnote under a total. Remove it, or set `format.total_row: keep`"


class FileEnd:
    """Holds back the stretches that could be a file's last, until it is known whether they are."""

    def __init__(self, null_values: Sequence[str]) -> None:
        self._nothing = {"", "-", *null_values}
        self._held: list[Rows] = []

    def hold(self, rows: Rows) -> Iterator[Rows]:
        """Take the next stretch, and give up those that are now too far from the end."""
        held = self._held
        if held and not _size(rows):
            held[-1] = replace(held[-1], span=held[-1].span + rows.span)
        else:
            held.append(rows)
        while len(held) > _MOST_HELD or sum(map(_size, held[1:])) >= _CLOSING_ROWS:
            yield held.pop(0)

    def without_totals(self) -> list[Rows]:
        """Give up the last stretches, in which totals are bad rows, and so are the footnotes under them."""
        end, self._held = self._held, []
        backwards = ((at, *row) for at in reversed(range(len(end))) for row in end[at].backwards())
        closing: list[tuple[int, BadRow]] = []
        up_to_a_total = 0
        for at, record, texts in islice(backwards, _CLOSING_ROWS):
            cells = ["" if text.strip() in self._nothing else text.strip() for text in texts]
            if _is_total(cells, end[at].layout):
                closing.append((at, BadRow(record, _TOTAL)))
                up_to_a_total = len(closing)
            elif _is_footnote(cells, end[at].layout):
                closing.append((at, BadRow(record, _FOOTNOTE)))
            else:
                break
        for at, row in closing[:up_to_a_total]:
            end[at] = end[at].without(np.equal(end[at].records, row.record), [row])
        return end


def _size(rows: Rows) -> int:
    return len(rows.records) + len(rows.bad)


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
    if len(cells) < layout.width or not filled or filled[0].endswith(":") or _REMARK.match(filled[0]):
        return True
    return 2 * len(filled) <= layout.named and not any(map(_NUMBER.fullmatch, filled))
