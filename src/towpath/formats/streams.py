"""Read a file's bytes, decompressed, and recode text as UTF-8."""

import bz2
import codecs
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
from isal import igzip, isal_zlib

from towpath.config.reading import Format
from towpath.errors import DataError, listed
from towpath.formats.signatures import binary_problem, markup_problem

BLOCK_BYTES = 4 * 2**20
MAX_ROW_BYTES = 32 * 2**20
MAX_FIELD_BYTES = 16 * 2**20
FREE_EXPANSION_BYTES = 256 * 2**20
_RECODE_BYTES = 2**15  # a codec holds up the other threads for as long as it works

# Bytes that the encoding cannot read stay invalid in UTF-8, so that one check finds and places them all.
codecs.register_error("towpath", lambda error: ("\udcff", getattr(error, "end", 0)))


class FileError(DataError):
    """An error in the file that is being read. The parser puts the file's name before the message."""

    def __init__(self, problem: str, detail: str = "", line: int | None = None) -> None:
        super().__init__(f", line {line}: {problem}" if line else f": {problem}", detail)


def wrong_encoding(format: Format, line: int | None = None) -> FileError:
    return FileError(
        f"is not {format.encoding} text. Set `format.encoding` to what it was saved in, "
        "such as shift_jis, cp1252, utf-16 or utf-8.",
        line=line,
    )


def row_too_long(line: int | None = None) -> FileError:
    return FileError(
        f"the row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB. Look for a quote that is never closed.",
        line=line,
    )


def check_expansion(size: int, path: Path, format: Format) -> None:
    if size > FREE_EXPANSION_BYTES and size > format.max_expansion * path.stat().st_size:
        raise FileError(
            f"unpacks to over {format.max_expansion} times its size, which is the limit. "
            "If that is expected, raise `format.max_expansion`."
        )


def _opened(path: Path, stack: ExitStack) -> tuple[IO[bytes], bool]:
    """Return a stream of the file's content, and whether that stream decompresses it."""
    file = stack.enter_context(path.open("rb"))
    magic = file.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return stack.enter_context(igzip.open(file)), True
    if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", magic):
        return stack.enter_context(bz2.BZ2File(file)), True
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", magic):
        return stack.enter_context(pa.CompressedInputStream(file, "zstd")), True
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = stack.enter_context(zipfile.ZipFile(file))
        members = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX/)|/$", name)]
        if "xl/workbook.bin" in members or {"mimetype", "content.xml"} <= set(members):
            kind = "a binary Excel workbook (.xlsb)" if "xl/workbook.bin" in members else "an OpenDocument file (.ods)"
            raise FileError(f"is {kind}. Save it as .xlsx, and set `format.type: xlsx`.")
        if "[Content_Types].xml" in members:  # a workbook, which its own reader unpacks
            file.seek(0)
            return file, False
        if len(members) != 1:
            raise FileError(f"must hold one file, but holds {len(members)}: {listed(members)}. Zip each on its own.")
        return stack.enter_context(archive.open(members[0])), True
    return file, False


def unpacked(path: Path, format: Format) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            stream, _ = _opened(path, stack)
            size = 0
            # Asking for a whole block would allocate one for each of a thousand tiny files.
            while block := stream.read(min(BLOCK_BYTES, max(2**16, 8 * size))):
                size += len(block)
                check_expansion(size, path, format)
                yield block
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, isal_zlib.error) as error:  # type: ignore[misc]
        raise FileError(
            "cannot be unpacked: it is cut short, damaged or encrypted. Send it again.", str(error)
        ) from None


@contextmanager
def seekable(path: Path, format: Format) -> Iterator[IO[bytes]]:
    """Open the decompressed file for a format that is not read from front to back."""
    with ExitStack() as stack:
        try:
            file, packed = _opened(path, stack)
        except zipfile.BadZipFile, RuntimeError:
            packed = True  # `unpacked` will report the error
        if packed:
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(unpacked(path, format))
            file.seek(0)
        yield file


def unreadable(stream: IO[bytes], own_start: bytes, problem: str, error: Exception) -> FileError:
    """Return the error for a file that its library refuses: what it really is, if that shows, or else `problem`."""
    stream.seek(0)
    start = stream.read(2**16)
    other = None if start.startswith(own_start) else binary_problem(start) or markup_problem(start)
    return FileError(other or problem, str(error))


def utf8_blocks(path: Path, format: Format) -> Iterator[bytes]:
    """Yield the text as UTF-8 without a BOM. A block may end anywhere, and the caller must validate the bytes."""
    blocks = unpacked(path, format)
    first = next(blocks, b"")
    if problem := binary_problem(first):
        raise FileError(problem)
    if format.encoding == "utf-8":
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in first[:2]:
            raise wrong_encoding(format)
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    if first.startswith(codecs.BOM_UTF8):
        raise wrong_encoding(format)
    decoder = codecs.getincrementaldecoder(format.encoding)("towpath")

    def recoded(block: bytes) -> bytes:
        pieces = (block[at : at + _RECODE_BYTES] for at in range(0, len(block), _RECODE_BYTES))
        return b"".join(decoder.decode(piece).encode(errors="surrogatepass") for piece in pieces)

    try:
        yield recoded(first).removeprefix(codecs.BOM_UTF8)
        yield from map(recoded, blocks)
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
    except UnicodeError:  # UTF-16 without its BOM
        raise wrong_encoding(format) from None


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
