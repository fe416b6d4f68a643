"""A pipeline's filters, applied to one batch at a time."""

import datetime as dt
import hashlib
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from towpath.config.filters import Filter, leading_projection
from towpath.config.pipelines import Steps
from towpath.core import Batch
from towpath.errors import DataError
from towpath.filters.lineage import derivation_of
from towpath.filters.python import apply_function, find_function, source_of
from towpath.values.arrays import flags, plain, whole
from towpath.values.convert import as_text, standardised
from towpath.values.engine import EvaluationError, evaluate, evaluate_on
from towpath.values.names import fold
from towpath.values.sql import Expression, quoted
from towpath.values.types import is_native


class Filters:
    def __init__(
        self, steps: Sequence[Filter], date: dt.date, timezone: str, secrets: Mapping[str, str], key: Sequence[str] = ()
    ) -> None:
        """`key` is the destination's. Python filters are watched for changing the columns that it is made from."""
        self.all_steps = steps
        self.steps = steps[leading_projection(steps) :]  # readers see to the first steps that only choose columns
        self.secrets = secrets
        self._date = date
        self._timezone = timezone
        self._functions = {step.python: find_function(step.python) for step in steps if step.python}
        texts = [text for step in steps for text in [step.where, *(step.add or {}).values()] if text]
        self.expressions = {text: Expression(text) for text in texts}
        self._key = [derivation_of(name, steps) for name in key]
        self.inputs: set[str] = set()  # the columns that have been seen to come in
        self.timestamps: set[str] = set()  # those among them whose date and time depend on the zone
        # The columns that each Python filter has been seen to leave out, and the key's that it has been seen to change.
        self.removed: dict[str, set[str]] = {name: set() for name in self._functions}
        self.rewritten: dict[str, set[str]] = {name: set() for name in self._functions}

    @classmethod
    def of(cls, steps: Steps, date: dt.date, timezone: str, secret: Callable[[str], str]) -> Self:
        secrets = {step.hash.key: secret(step.hash.key) for step in steps.filters if step.hash}
        return cls(steps.filters, date, timezone, secrets, steps.destination.key)

    @cached_property
    def code(self) -> dict[str, str]:
        """The source of each Python filter."""
        return {name: source_of(function) for name, function in self._functions.items()}

    def apply(self, batch: Batch) -> Batch:
        if not batch.rows.num_columns:
            return batch
        result = copy(batch)
        self.inputs.update(map(fold, batch.rows.column_names))
        self.timestamps.update(fold(each.name) for each in batch.rows.schema if getattr(each.type, "tz", None))
        for step in self.steps:
            if not (step.where and batch.deleted):  # A deleted row may lack the values that let it in.
                self._apply(step, result)
        return result

    def _apply(self, step: Filter, batch: Batch) -> None:
        if step.python:
            given, batch.rows = batch.rows, apply_function(step.python, self._functions[step.python], batch)
            if batch.deleted and len(batch.rows) < len(given):
                raise batch.place().error(
                    f": the filter `python: {step.python}` must keep rows that are marked as deleted."
                )
            self._watch(step.python, given, batch.rows)
            # Only the function knows which row became which, so from here on only the file can be named.
            batch.origins, source = batch.origins[: len(batch.rows)], batch.place()
            batch.locate = lambda _: source
            return
        try:
            names = step.columns_after(batch.rows.column_names)
        except ValueError as error:
            raise batch.place().error(": a filter does not suit the columns.", str(error)) from None
        spelt = {fold(name): name for name in names}
        if step.rename:
            batch.rows = batch.rows.rename_columns(names)
        elif step.where:
            keep = self._evaluate(step.where, batch)
            if keep.type != pa.bool_():
                raise DataError(f"The filter `where: {step.where}` must give true or false.")
            batch.rows, batch.origins = batch.rows.filter(keep), batch.origins[flags(keep)]
        elif step.add:
            for name, text in step.add.items():
                batch.rows = _with_column(batch.rows, spelt[fold(name)], standardised(self._evaluate(text, batch)))
        elif step.hash:
            for name in dict.fromkeys(spelt[fold(name)] for name in step.hash.columns):
                hashed = _hmac(whole(batch.rows[name]), self.secrets[step.hash.key].encode())
                batch.rows = _with_column(batch.rows, name, hashed)
        else:
            batch.rows = batch.rows.select(names)

    def _watch(self, function: str, given: pa.Table, returned: pa.Table) -> None:
        before, after = (
            dict(zip(map(fold, each.column_names), each.columns, strict=True)) for each in (given, returned)
        )
        self.removed[function] |= before.keys() - after.keys()
        for name in {name for each in self._key for name in each.python.get(function, ())} & after.keys():
            if name not in before or not _are_among(after[name], before[name]):
                self.rewritten[function].add(name)

    def _evaluate(self, text: str, batch: Batch) -> pa.Array:
        expression = self.expressions[text]
        used = [name for name in batch.rows.column_names if fold(name) in map(fold, expression.columns)]
        sql = expression.sql("duckdb", {name: quoted(name) for name in used}, self._date)
        given = pa.table({name: _readable(batch.rows[name]) for name in used} or {"row": batch.origins})

        def failure(start: int, end: int) -> EvaluationError | None:
            try:
                evaluate(sql, given[start:end], self._timezone, is_users=True)
            except EvaluationError as error:
                return error
            return None

        try:
            return evaluate(sql, given, self._timezone, is_users=True)
        except EvaluationError as error:
            if mistake := failure(0, 0):  # with no rows, the text can quote no value
                raise DataError(f"The filter `{text}` cannot run: {mistake}") from None
            start, end = 0, len(given)
            while end - start > 1:
                middle = (start + end) // 2
                start, end = (start, middle) if failure(start, middle) else (middle, end)
            raise batch.place(start).error(f": the filter `{text}` fails on this row.", str(error)) from None


def _are_among(values: pa.ChunkedArray, others: pa.ChunkedArray) -> bool:
    texts, known = (as_text(standardised(whole(each))) for each in (values, others))
    return bool(flags(pc.is_in(texts, known)).all())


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
