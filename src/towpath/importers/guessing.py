"""Guess a pipeline file from a sample of the data."""

import csv
import glob
import json
import re
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from towpath.config.reading import Format
from towpath.connectors.local.store import LocalStore
from towpath.core import Batch, StoredObject
from towpath.core.store import fetch, file_version
from towpath.errors import DataError
from towpath.formats.csv_header import DELIMITERS, stated_delimiter
from towpath.formats.json_objects import object_in
from towpath.formats.layout import Reading
from towpath.formats.parser import Parser
from towpath.formats.signatures import binary_problem, markup_problem
from towpath.formats.streams import FileError, unpacked, utf8_blocks
from towpath.importers.guessing_columns import Guess, are_names, distinct, guess_type
from towpath.values.arrays import whole
from towpath.values.names import fold, repeated
from towpath.values.types import Spelling, type_name

_SAMPLE_BLOCKS = 2  # about half a megabyte
# The usual ones only. Among all, a few accents fit a rare code page as well as the common one.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp932", "euc_jp", "cp949", "gb18030", "cp1252", "cp1251"]
_NULLS = ("NULL", "\\N")
_MAYBE_NULLS = ("null", "NA", "N/A", "n/a", "#N/A", "-")  # only where they stand among values of a type
_MARKS = [(".", None), (".", ","), (",", None), (",", "."), (",", " ")]


def guess_pipeline(path: Path) -> str:
    try:
        format, doubts = _format_of(path)
    except FileError as error:
        raise DataError(f"{path}{error}") from None
    sample = _sample(path, format | {"header": False})
    rows = sample.rows
    if format.get("type") in (None, "xlsx"):
        names = [(column[0].as_py() or "").strip() for column in rows.columns]
        if (has_header := are_names(names, rows[1:], Spelling(null_values=_NULLS + _MAYBE_NULLS))) is False:
            format["header"], doubts["header"] = False, "its first row looks like data, so name the columns yourself"
        elif repeated(filter(None, names)):
            rows = rows[1:].rename_columns(distinct(names))
            format |= {"header": False, "skip_lines": _last_line_of_header(sample, "type" not in format)}
            doubts["header"] = "the header has a name twice, so the columns are read by position"
            doubts["skip_lines"] = "up to and including the header"
        else:
            named = [at for at, name in enumerate(names) if name]
            rows = rows[1:].select(named).rename_columns([names[at] for at in named])
            doubts["columns"] = "" if has_header else "if the first row is data and not names, set `header: false`"
    if format.get("type") == "parquet":
        guesses = [Guess(type_name(type)) for type in rows.schema.types]
    else:
        spelling = _spelling(rows, format.get("type") is None)
        guesses = _guesses(rows, spelling)
        format["null_values"] = list(spelling.null_values)
        format |= {"decimal": spelling.decimal.strip("."), "thousands": spelling.thousands}
    stem = re.sub(r"\W+", "_", path.name.split(".")[0]).strip("_").lower() or "rows"
    key = glob.escape(path.as_posix().rpartition("landing/")[2] if "landing" in path.parts else path.name)
    lines = ["flow: load-files", f"source: {{store: landing, path: {_yaml(key)}}}"]
    if settings := [_noted(f"  {k}: {_yaml(v)}", doubts.get(k, "")) for k, v in format.items() if v or v is False]:
        lines += ["format:", *settings]
    lines.append(_noted("columns:", doubts.get("columns", "")))
    optional = _keys_of_some_rows(path, format["encoding"]) if format.get("type") == "jsonl" else set()
    for name, guess in zip(rows.column_names, guesses, strict=True):
        more = f", format: {_yaml(guess.format)}" if guess.format else ""
        more += ", optional: true" if fold(name) in optional else ""
        lines.append(_noted(f"  - {{name: {_yaml(name)}, type: {_yaml(guess.type)}{more}}}", guess.doubt))
    return "\n".join([*lines, f"destination: {{database: warehouse, table: raw.{stem}, mode: replace}}"])


def _yaml(value: Any) -> str:
    is_bare = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w./-]*", value) and value.lower() != "null"
    return str(value) if is_bare else json.dumps(value, ensure_ascii=False)


def _noted(line: str, doubt: str) -> str:
    return f"{line}  # {doubt}" if doubt else line


def _format_of(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    if not path.is_file():
        raise FileError("is not a file.")
    start = b"".join(islice(unpacked(path, Format()), _SAMPLE_BLOCKS))
    if start.startswith((b"PAR1", b"PK\x03\x04")):
        return {"type": "parquet" if start.startswith(b"PAR1") else "xlsx"}, {}
    if problem := binary_problem(start) or markup_problem(start):
        raise FileError(problem)
    if len(start) > 2**19 and b"\0" not in start:  # where it may end within a character
        start = start[: start.rfind(b"\n") + 1]
    if not (found := charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()):
        raise FileError("is not text in any usual encoding.")
    text, encoding = str(found).lstrip("\ufeff"), None if found.encoding in ("ascii", "utf_8") else found.encoding
    doubts = {"encoding": "a guess, so look at the text with `towpath preview`"}
    if re.match(r"\s*\[\s*\{", text):
        raise FileError("is a JSON array. Save it as JSON Lines, with one object on each line.")
    if re.match(r'\s*\{\s*"', text) or {".jsonl", ".ndjson"} & set(path.suffixes):
        return {"type": "jsonl", "encoding": encoding}, doubts
    lines = text.splitlines(keepends=True)[:200]
    if stated := stated_delimiter(lines[0]) if lines else None:
        lines[0] = "\n"
    layouts = [_layout(lines, delimiter) for delimiter in stated or DELIMITERS]
    _, delimiter, first = max(layouts, key=lambda each: each[0])
    if others := [other for fit, other, _ in layouts if other != delimiter and fit[0] == max(layouts)[0][0] > 0]:
        doubts["delimiter"] = f"or {_yaml(others[0])}, which splits the rows as evenly"
    first = 0 if stated and first == 1 else first
    doubts["skip_lines"] = "a title, it seems"
    return {"encoding": encoding, "delimiter": delimiter, "skip_lines": first}, doubts


def _layout(lines: list[str], delimiter: str) -> tuple[tuple[int, int], str, int]:
    """Return how well the delimiter fits, the delimiter, and the line of the first full row."""
    reader, rows, line = csv.reader(lines, delimiter=delimiter), [], 0
    with suppress(csv.Error):
        for cells in reader:
            if any(cells):
                rows.append((line, len(cells), 1 + sum(bool(cell.strip()) for cell in cells[1:])))
            line = reader.line_num
    width, count = max(Counter(each[1] for each in rows).items(), key=lambda each: each[::-1], default=(1, 0))
    first = next((at for at, size, filled in rows if size == width and 2 * filled > width), 0)
    return (count * (width > 1), width), delimiter, first


def _sample(path: Path, format: dict[str, Any]) -> Batch:
    store, given = LocalStore(path.parent), {key: value for key, value in format.items() if value is not None}
    file = fetch(store, StoredObject(path.name, 0, file_version(path)), path.parent)
    with closing(Parser(Reading(Format(max_bad_rows=100_000, **given)), sample=True).batches([file])) as batches:
        if not (batch := next(batches)).rows.num_columns:
            raise DataError(f"{path} is empty.")
    return batch


def _last_line_of_header(sample: Batch, is_text: bool) -> int:
    """In a text file a name may have line breaks in it."""
    names = "".join(column[0].as_py() or "" for column in sample.rows.columns)
    first_line = sample.place(0).line or 1
    return first_line + (len(re.findall(r"\r\n?|\n", names)) if is_text else 0)


def _keys_of_some_rows(path: Path, encoding: str | None) -> set[str]:
    """Return the keys that some of the sample's objects have and others lack."""
    objects = []
    for line in b"".join(islice(utf8_blocks(path, Format(encoding=encoding or "utf-8")), _SAMPLE_BLOCKS)).splitlines():
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            objects.append(set(map(fold, object_in(line))))
    return set.union(*objects) - set.intersection(*objects) if objects else set()


def _guesses(rows: pa.Table, spelling: Spelling) -> list[Guess]:
    return [guess_type(name, whole(rows.column(at)), spelling) for at, name in enumerate(rows.column_names)]


def _spelling(rows: pa.Table, is_text: bool) -> Spelling:
    """Return the simplest spelling that gives the most columns a type."""

    def score(spelling: Spelling) -> int:
        return sum(2 * (guess.type != "string") or "mark" in guess.doubt for guess in _guesses(rows, spelling))

    def holders(text: str) -> list[int]:
        return [at for at, column in enumerate(rows.columns) if pc.any(pc.equal(column, text)).as_py()]

    def is_null(text: str, marks: Spelling) -> bool:
        """NA is also a country, so it must stand in no column of text."""
        if text in _NULLS or not holders(text):
            return bool(holders(text))
        lenient = replace(marks, null_values=_NULLS + _MAYBE_NULLS)
        return all(guess.type != "string" for guess in _guesses(rows.select(holders(text)), lenient))

    marks = [Spelling(decimal=decimal, thousands=thousands) for decimal, thousands in _MARKS[: 5 if is_text else 1]]
    choices = [replace(each, null_values=tuple(t for t in _NULLS + _MAYBE_NULLS if is_null(t, each))) for each in marks]
    return max(choices, key=score)
