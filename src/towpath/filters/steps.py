"""A pipeline's filters, applied to one part at a time."""

import datetime as dt
import hashlib
import re
from collections.abc import Mapping, Sequence
from copy import copy

import pyarrow as pa

from towpath.config.filters import Filter
from towpath.errors import DataError
from towpath.filters.python import apply_function, find_function, source_of
from towpath.parts import Part
from towpath.sql import Expression, quoted
from towpath.values.arrays import flags, plain, whole
from towpath.values.convert import as_text, standardised
from towpath.values.engine import EvaluationError, evaluate, evaluate_on
from towpath.values.names import fold
from towpath.values.types import is_native

_READS_THE_CLOCK = re.compile(r"\b(current_(date|timestamp|time)|now|today|localtimestamp)\b", re.IGNORECASE)


class Filters:
    def __init__(self, steps: Sequence[Filter], date: dt.date, timezone: str, secrets: Mapping[str, str]) -> None:
        self.steps = steps
        self._date = date
        self._timezone = timezone
        self._secrets = secrets
        self._functions = {step.python: find_function(step.python) for step in steps if step.python}
        texts = [text for step in steps for text in [step.where, *(step.add or {}).values()] if text]
        self._expressions = {text: Expression(text) for text in texts}

    def hidden_inputs(self) -> list[str]:
        """What decides the result, besides the rows and the pipeline file."""
        inputs = [*map(source_of, self._functions.values()), *self._secrets.values()]
        if any(expression.uses_date for expression in self._expressions.values()):
            inputs.append(self._date.isoformat())
        if any(map(_READS_THE_CLOCK.search, self._expressions)):
            inputs.append(dt.datetime.now(dt.UTC).isoformat())
        return inputs

    def apply(self, part: Part) -> Part:
        if not part.rows.num_columns:
            return part
        result = copy(part)
        for step in self.steps:
            self._apply(step, result)
        return result

    def _apply(self, step: Filter, part: Part) -> None:
        if step.python:
            part.rows = apply_function(step.python, self._functions[step.python], part)
            # Which row became which is the function's secret, so from here on only the file can be named.
            part.origins, source = part.origins[: len(part.rows)], part.place()
            part.locate = lambda _: source
            return
        try:
            names = step.columns_after(part.rows.column_names)
        except ValueError as error:
            raise DataError(f"{part.place()}: a filter does not suit the columns.", str(error)) from None
        spelt = {fold(name): name for name in names}
        if step.rename:
            part.rows = part.rows.rename_columns(names)
        elif step.where:
            keep = self._evaluate(step.where, part)
            if keep.type != pa.bool_():
                raise DataError(f"The filter `where: {step.where}` must give true or false.")
            part.rows, part.origins = part.rows.filter(keep), part.origins[flags(keep)]
        elif step.add:
            for name, text in step.add.items():
                part.rows = _with_column(part.rows, spelt[fold(name)], standardised(self._evaluate(text, part)))
        elif step.hash:
            for name in dict.fromkeys(spelt[fold(name)] for name in step.hash.columns):
                hashed = _hmac(whole(part.rows[name]), self._secrets[step.hash.key].encode())
                part.rows = _with_column(part.rows, name, hashed)
        else:
            part.rows = part.rows.select(names)

    def _evaluate(self, text: str, part: Part) -> pa.Array:
        expression = self._expressions[text]
        used = [name for name in part.rows.column_names if fold(name) in map(fold, expression.columns)]
        sql = expression.sql("duckdb", {name: quoted(name) for name in used}, self._date)
        given = pa.table({name: _readable(part.rows[name]) for name in used} or {"row": part.origins})

        def failure(start: int, end: int) -> EvaluationError | None:
            try:
                evaluate(sql, given[start:end], self._timezone)
            except EvaluationError as error:
                return error
            return None

        try:
            return evaluate(sql, given, self._timezone)
        except EvaluationError as error:
            if mistake := failure(0, 0):  # with no rows, the text can quote no value
                raise DataError(f"The filter `{text}` cannot run: {mistake}") from None
            start, end = 0, len(given)
            while end - start > 1:
                middle = (start + end) // 2
                start, end = (start, middle) if failure(start, middle) else (middle, end)
            raise DataError(f"{part.place(start)}: the filter `{text}` fails on this row.", str(error)) from None


def _readable(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    return plain(whole(column)) if is_native(column.type) else column


def _with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name in rows.column_names:
        return rows.set_column(rows.column_names.index(name), name, values)
    return rows.append_column(name, values)


def _hmac(values: pa.Array, key: bytes) -> pa.Array:
    """HMAC-SHA256 (RFC 2104), spelt out so that DuckDB can run it over a whole column."""
    key = (key if len(key) <= 64 else hashlib.sha256(key).digest()).ljust(64, b"\0")
    inner, outer = (bytes(byte ^ pad for byte in key).hex() for pad in (0x36, 0x5C))
    message = values if values.type == pa.binary() else as_text(values).cast(pa.binary())
    return evaluate_on(f"sha256(unhex('{outer}') || unhex(sha256(unhex('{inner}') || v)))", message)
