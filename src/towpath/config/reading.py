"""The `format` and `columns` of a pipeline."""

import codecs
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from towpath.config.base import Model, Name, OneOrMore, Timezone
from towpath.errors import nearest
from towpath.values.strftime import check_format

TYPE_NAMES = ["string", "integer", "float", "boolean", "date", "time", "datetime", "timestamp", "json", "bytes"]
_AS_WINDOWS_WRITES = {"shift_jis": "cp932", "euc_kr": "cp949", "utf-8-sig": "utf-8"}


def _character(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t"}.get(text, text)
    if text != "none" and (len(text) != 1 or not text.isascii() or text.isalnum() or text in "\r\n"):
        raise ValueError(f"`{text}` is refused: give one ASCII character that is no letter or digit")
    return text


Character = Annotated[str, AfterValidator(_character)]


class Format(Model):
    """How the files are written. Compression is known from their content."""

    type: Literal["csv", "jsonl", "parquet", "xlsx"] = "csv"
    """The kind of file."""
    encoding: str = "utf-8"
    """The text encoding. `shift_jis` and `euc-kr` mean what Windows writes."""
    header: bool = True
    """Match columns by the names in a header line. When false, by position."""
    delimiter: Character | None = None
    """By default whichever of comma, semicolon, tab and bar yields the declared header."""
    quote: Character = '"'
    """The character around a field that holds delimiters or line breaks, or `none`."""
    escape: Character | None = None
    """The character before a quote inside quotes. By default the quote is doubled."""
    skip_lines: int = Field(0, ge=0)
    """Lines to pass over at the top of each file."""
    trim: bool = False
    """Remove spaces around fields, outside their quotes."""
    comment: Name | None = None
    """Skip lines that start with this."""
    null_values: Annotated[list[str], OneOrMore] = []
    """Texts that mean NULL."""
    quoted_nulls: bool = False
    """Take a text that means NULL for NULL even in quotes."""
    keep_empty: bool = False
    """Read an unquoted empty field in a string column as empty text, not NULL."""
    decimal: Literal[".", ","] = "."
    """The decimal mark."""
    thousands: Literal[",", ".", " ", "'", "’", "_"] | None = None
    """The mark between groups of digits."""
    sheet: str | None = None
    """The sheet of an xlsx file, where several could be meant."""
    total_row: Literal["bad", "keep"] = "bad"
    """What to make of a last row that says Total and holds only numbers, under a header."""
    max_bad_rows: int = Field(0, ge=0, le=1_000_000)
    """Up to this many bad rows in a run are left out and kept in `_towpath.rejects`."""
    max_expansion: int = Field(200, ge=1)
    """Refuse a compressed file once it has passed both 256 MiB and this many times its own size."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            codec = codecs.lookup({"windows-31j": "cp932"}.get(name.lower(), name)).name
            "".encode(codec)
        except LookupError:
            raise ValueError(f"`{name}` is not an encoding; usual are utf-8, utf-16, shift_jis and cp1252") from None
        return _AS_WINDOWS_WRITES.get(codec, codec)

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` must differ")
        if self.delimiter and self.delimiter in ("none", self.quote, self.escape):
            raise ValueError("`delimiter` must be a character other than `quote` and `escape`")
        return self


class Column(Model):
    """One column to read."""

    name: Name
    """Its name in the pipeline and the table."""
    type: str
    """string, integer, float, boolean, decimal(p,s), date, time, datetime, timestamp, json or bytes."""
    source: Name | None = Field(None, alias="from")
    """Its name in the file, where that differs."""
    format: Name | None = None
    """For a date or time, a strftime format. For bytes, `base64` or `hex`."""
    timezone: Timezone | None = None
    """The zone of timestamps written without an offset. By default the pipeline's."""

    @field_validator("type")
    @classmethod
    def _known_type(cls, name: str) -> str:
        name = name.lower().replace(" ", "")
        if size := re.fullmatch(r"decimal\((\d+),(\d+)\)", name):
            if not max(int(size[2]), 1) <= int(size[1]) <= 38:
                raise ValueError(f"`{name}` is refused: a decimal has 1 to 38 digits, and no more decimals than digits")
        elif name.startswith("decimal"):
            raise ValueError('write a decimal with its digits and decimals, in quotes: "decimal(12,2)"')
        elif name not in TYPE_NAMES:
            raise ValueError(f"`{name}` is not a type; the types are {', '.join(TYPE_NAMES)} and decimal(p,s)")
        return name

    @model_validator(mode="after")
    def _options_suit_type(self) -> Self:
        if self.timezone and self.type != "timestamp":
            raise ValueError("`timezone` is for `type: timestamp`")
        if self.format is None:
            return self
        if self.type in ("date", "time", "datetime", "timestamp"):
            check_format(self.format, self.type)
        elif self.type != "bytes":
            raise ValueError(f"`format` is for dates, times and bytes, not for {self.type}")
        elif self.format not in ("base64", "hex"):
            raise ValueError(f"`{self.format}` is not a format for bytes. {nearest(self.format, ['base64', 'hex'])}")
        return self
