"""Recognise, by its first bytes, a file that is plainly not in the declared format."""

import re

_UNPACK = "Unpack it first; gzip, bzip2, zstd and a zip of one file are read as they are."
_DECRYPT = "Decrypt it first."
_EXPORT = "Export its rows as CSV or Parquet, or narrow `source.path`."
_BINARY = {
    rb"PK\x03\x04": "is an xlsx workbook. Set `format.type: xlsx`, or narrow `source.path`.",
    rb"PAR1\x15": "is a Parquet file. Set `format.type: parquet`, or narrow `source.path`.",
    rb"PARE[\x00-\x1f]": f"is an encrypted Parquet file. {_DECRYPT}",
    rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": (
        "is an old Excel workbook (.xls), or one with a password. "
        "Save it as .xlsx with no password, and set `format.type: xlsx`."
    ),
    rb"-----BEGIN PGP ": f"is a PGP message. {_DECRYPT}",
    # A packet that holds a session key (RFC 9580, 4.2): its tag, its length and its version.
    rb"(?:\x84.|\x85..|\xc1..?)[\x03\x06]|[\x8c\xc3].[\x04-\x06][\x01-\x1f]": f"is encrypted with PGP. {_DECRYPT}",
    rb"age-encryption\.org/v1\n|-----BEGIN AGE ": f"is encrypted with age. {_DECRYPT}",
    rb"Salted__": f"is encrypted with OpenSSL. {_DECRYPT}",
    rb"\xfd7zXZ\x00": f"is compressed with xz. {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"is compressed with LZ4. {_UNPACK}",
    rb"\xff\x06\x00\x00sNaPpY": f"is compressed with Snappy. {_UNPACK}",
    rb"\x1f\x9d": f"is compressed with compress (.Z). {_UNPACK}",
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|BZh[1-9]1AY&SY": "is compressed twice. Unpack it once first.",
    rb"7z\xbc\xaf\x27\x1c": f"is a 7z archive. {_UNPACK}",
    rb"Rar!\x1a\x07": f"is a RAR archive. {_UNPACK}",
    rb".{257}ustar(?:\x00|  \x00)": f"is a tar archive. {_UNPACK}",
    rb"%PDF-\d": f"is a PDF document. {_EXPORT}",
    rb"Obj\x01": f"is an Avro file. {_EXPORT}",
    rb"ORC[\x00-\x08\x11]": f"is an ORC file. {_EXPORT}",
    rb"ARROW1\x00": f"is an Arrow file. {_EXPORT}",
    rb"SQLite format 3\x00": f"is a SQLite database. {_EXPORT}",
    rb"\x89PNG\r\n|\xff\xd8\xff": "is an image. Narrow `source.path`.",
}
_BINARY_START = re.compile(b"|".join(b"(%b)" % pattern for pattern in _BINARY), re.DOTALL)

_PROLOGUE = rb"\s*+(?:<\?xml[^>]*>\s*+|<!--.*?-->\s*+)*+"
_HTML = re.compile(_PROLOGUE + rb"<(?:!doctype\s+html|html(?:\s|>(?![,;|\t])))", re.IGNORECASE | re.DOTALL)
_TAG = re.compile(rb"\s*<(?:(\?xml\s)|!|[a-z][\w:.-]*[\s/>])", re.IGNORECASE)
_CLOSING_TAG = re.compile(rb"(?:</[\w:.-]+|/)>\s*\Z")
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_FETCH_AGAIN = "It may be an error that a server sent in place of the file. Fetch the file again"


def binary_problem(start: bytes) -> str | None:
    """Say what kind of binary file this is and what to do about it, or return None if it may be text."""
    found = _BINARY_START.match(start)
    return list(_BINARY.values())[found.lastindex - 1] if found and found.lastindex else None


def html_problem(text: bytes) -> str | None:
    return f"is an HTML page. {_FETCH_AGAIN}, or narrow `source.path`." if _HTML.match(text) else None


def markup_problem(text: bytes) -> str | None:
    """A header such as `<ticker>,<date>` also starts with a tag, but its file does not end with one."""
    if problem := html_problem(text):
        return problem
    if (tag := _TAG.match(text)) and (tag[1] or _CLOSING_TAG.search(text[-200:])):
        return f"is XML or HTML. {_FETCH_AGAIN}, or narrow `source.path`."
    return None


def json_problem(text: bytes) -> str | None:
    if _JSON.match(text):
        return f"is JSON, not CSV. {_FETCH_AGAIN}, or, if each line is a row, set `format.type: jsonl`."
    return None
