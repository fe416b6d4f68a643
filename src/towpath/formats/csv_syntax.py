"""Find where a CSV's records end, and rewrite its dialect as the strict one that pyarrow is given.

pyarrow accepts any quoting, and an unclosed quote makes it swallow the rows that follow. So quotes are
checked here first. Most files are strict already, which numpy confirms; the rest take a regular expression.
"""

import re
from collections.abc import Iterator

import numpy as np

from towpath.values.arrays import Numbers

CR, LF = 13, 10


def last_line_end(data: bytes, before: int) -> int:
    # A CR at the very end may be half of a CRLF.
    return data.rfind(b"\n", 0, before) + 1 or data.rfind(b"\r", 0, min(before, len(data) - 1)) + 1


def _lookup_table(characters: bytes) -> Numbers:
    table = np.zeros(256, bool)
    table[list(characters)] = True
    return table


class Dialect:
    def __init__(self, delimiter: str, quote: str, escape: str | None, comment: str | None, trim: bool) -> None:
        """The arguments are as in `format`. The attributes are bytes, which are empty where there is no such mark."""
        self.delimiter = delimiter.encode()
        self.quote = b"" if quote == "none" else quote.encode()
        self.escape = escape.encode() if self.quote and escape and escape not in ("none", quote) else b""
        self.comment = (comment or "").encode()
        self.trim = trim
        self._spaces = b" \t".replace(self.delimiter, b"")
        marker, escaper = re.escape(self.comment), re.escape(self.escape)
        self._comment_line = re.compile(rb"%b(?<=[\r\n]%b)" % (marker, marker))  # the marker first, for a quick search
        self._escapes = re.compile(b"%b(%b)|%b(%b)" % (escaper, escaper, escaper, re.escape(self.quote)))
        self._field = self._pattern("DELIMITER ( FIELD )")
        self._whole_records = self._pattern(r"(?: (?> COMMENT | FIELD (?: DELIMITER FIELD )*+ ) (?: \r\n? | \n ) )*+")
        self._malformed = self._pattern(r"(?! COMMENT ) (?: FIELD DELIMITER )*+ PAD QUOTE BODY QUOTE PAD [^EDGE]")
        self._irregular = self._pattern(
            r"""(?<![^EDGE]) (?: (?<![^\r\n]) COMMENT
                               | PAD QUOTE (?P<quoted> BODY ) QUOTE PAD
                               | (?P<stray> (?: (?!QUOTE) [^EDGE] )*+ QUOTE [^EDGE]*+ ) )"""
        )

    def cut(self, data: bytes) -> tuple[int, bool]:
        """Return where the last whole, well-formed record ends, and whether the text up to there is strict."""
        end = last_line_end(data, len(data))
        if not (self.comment and (data.startswith(self.comment) or self._comment_line.search(data))):
            if not self.quote or self.quote not in data:
                return end, True
            quotes = self._quotes(data, end)
            if not (self.escape and self.escape in data) and self._are_strict(data, quotes):
                while (before := np.searchsorted(quotes, end)) % 2:
                    end = last_line_end(data, quotes[before - 1])
                return end, True
        whole = self._whole_records.match(data, 0, end)
        return whole.end() if whole else 0, False

    def starts_malformed(self, data: bytes) -> bool:
        """Whether the first record has text after a closing quote, so that no more data can complete it."""
        return bool(self.quote) and self._malformed.match(data) is not None

    def strict(self, data: bytes, is_strict: bool) -> bytes:
        """Return the same records on the same lines, with no comment, escape, stray quote or space to trim."""
        if not is_strict:
            data = self._irregular.sub(self._regular, data)
        return self._trimmed(data) if self.trim else data

    def records(self, data: bytes, width: int) -> tuple[Numbers, Numbers, Numbers, Numbers]:
        """Return where each record of strict CSV starts and ends, its number of fields, and whether it is blank."""
        text = np.frombuffer(data, np.uint8)
        quotes = self._quotes(data, len(data))

        def outside_quotes(found: Numbers) -> Numbers:
            at = np.flatnonzero(found)
            return at[np.searchsorted(quotes, at) % 2 == 0] if len(quotes) else at

        # CRLF counts as two breaks with a blank record between.
        ends = outside_quotes((text == LF) | (text == CR))
        starts = np.concatenate([[0], ends[:-1] + 1])
        delimiters = np.diff(np.searchsorted(outside_quotes(text == self.delimiter[0]), ends), prepend=0)
        blank = ends - starts == delimiters
        if width > 1:
            for at in np.flatnonzero(~blank & (delimiters == 0) & (text[starts] <= ord(" "))):
                blank[at] = data[starts[at] : ends[at]].isspace()
        return starts, ends, delimiters + 1, blank

    def backwards(self, data: bytes) -> Iterator[list[str]]:
        """Yield the fields of each record of strict CSV that is not blank, from the last record to the first."""
        end = start = len(data)
        quotes = 0
        while start > 0:
            before = data.rfind(b"\n", 0, start)
            before = max(before, data.rfind(b"\r", before + 1, start))
            quotes += data.count(self.quote, before + 1, start) if self.quote else 0
            start = before
            if quotes % 2 == 0:
                record, end = data[start + 1 : end], start
                if record.strip(self.delimiter) and (self.delimiter in record or not record.isspace()):
                    fields = self._field.findall(self.delimiter + record)
                    yield [field.strip(self.quote).decode(errors="replace") for field in fields]

    def _quotes(self, data: bytes, end: int) -> Numbers:
        return np.flatnonzero(np.frombuffer(data, np.uint8, end if self.quote else 0) == (self.quote or b"\0")[0])

    def _are_strict(self, data: bytes, quotes: Numbers) -> bool:
        """Whether quotes alternate between opening and closing a field. A doubled quote looks like both."""
        text, edge = np.frombuffer(data, np.uint8), _lookup_table(self.delimiter + self.quote + b"\r\n")
        opening, closing = quotes[0::2], quotes[1::2]
        return bool((edge[text[opening - 1]] | (opening == 0)).all() and edge[text[closing + 1]].all())

    def _trimmed(self, data: bytes) -> bytes:
        text = np.frombuffer(data, np.uint8)
        spaces = np.flatnonzero((text == self._spaces[0]) | (text == self._spaces[-1]))
        spaces = spaces[np.searchsorted(self._quotes(data, len(data)), spaces) % 2 == 0]
        if not len(spaces):
            return data
        run_starts = np.flatnonzero(np.diff(spaces, prepend=-2) > 1)
        lengths = np.diff(run_starts, append=len(spaces))
        first, edge = spaces[run_starts], _lookup_table(self.delimiter + b"\r\n")
        outer = edge[text[first - 1]] | edge[text[first + lengths]]  # text[-1] is the final line break
        return np.delete(text, spaces[np.repeat(outer, lengths)]).tobytes()

    def _pattern(self, template: str) -> re.Pattern[bytes]:
        never = b"(?!)"
        delimiter, quote, escape = (re.escape(mark) for mark in (self.delimiter, self.quote, self.escape))
        escaped = b"|%b[%b%b]?" % (escape, quote, escape) if escape else b""
        pieces = {
            b"FIELD": b"(?:PAD QUOTE BODY QUOTE PAD|(?!PAD QUOTE)[^EDGE]*+)",
            b"BODY": b"(?:[^%b%b]++|%b%b%b)*+" % (quote, escape, quote, quote, escaped) if quote else b"",
            b"PAD": b"[%b]*+" % re.escape(self._spaces) if self.trim else b"",
            b"QUOTE": quote or never,
            b"EDGE": delimiter + rb"\r\n",
            b"DELIMITER": delimiter,
            b"COMMENT": re.escape(self.comment) + rb"[^\r\n]*+" if self.comment else never,
        }
        pattern = template.encode()
        for name, piece in pieces.items():
            pattern = pattern.replace(name, piece)
        return re.compile(pattern, re.VERBOSE)

    def _regular(self, found: re.Match[bytes]) -> bytes:
        if stray := found["stray"]:
            body = (stray.strip(self._spaces) if self.trim else stray).replace(self.quote, self.quote * 2)
        elif (body := found["quoted"]) is None:
            return b" " if self.trim else self.delimiter  # a blank record, and no CR joins the next line's LF
        elif self.escape and self.escape in body:
            body = self._escapes.sub(rb"\1\2\2", body)
        return self.quote + body + self.quote
