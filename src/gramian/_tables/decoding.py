"""From bytes to text, a piece at a time."""

import codecs
import io
import math
import re
from collections.abc import Iterator

from gramian._formats.chunks import CHUNK_BYTES, as_file

# A table's few signs among digits mislead any guess by language, and count as mess. So the choice
# is among these alone, and Windows-1252, which takes nearly any bytes, comes last.
NARROW, WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be"]
WIDE_SAMPLE_BYTES = 1024
# What becomes of UTF-8's accents when they are read as Windows-1252.
GARBLED = re.compile("Ã".encode() + rb"\xc2[\xa1-\xbf]")


def as_utf8(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The encoding is chosen where the text first leaves ASCII, however late that is."""
    file, decoder, line = as_file(chunks), None, 1
    while chunk := _read_whole_characters(file):
        if decoder is None and not (chunk.isascii() and b"\0" not in chunk):
            encoding = codecs.lookup(_encoding(chunk, name)).name
            decoder = codecs.getincrementaldecoder(encoding)()
        if decoder:
            try:
                chunk = decoder.decode(chunk, final=not file.peek(1)).encode()
            except UnicodeDecodeError as error:
                line += error.object[: error.start].count(b"\n")
                raise ValueError(
                    f"{name}, line {line}: the text is not {encoding}, as the rest seems to be. "
                    "Save the file as UTF-8."
                ) from None
            if encoding == "cp1252" and (garbled := GARBLED.search(chunk)):
                line += chunk.count(b"\n", 0, garbled.start())
                raise ValueError(
                    f"{name}, line {line} is in UTF-8, but other lines are in Windows-1252. "
                    "Save the file as UTF-8."
                )
        if b"\0" in chunk:
            raise _not_text(name)
        line += chunk.count(b"\n")
        yield chunk


def as_text(utf8: Iterator[bytes]) -> io.TextIOWrapper:
    """Lines end at LF, CRLF or CR, and keep their ends."""
    return io.TextIOWrapper(as_file(utf8), "utf-8-sig", newline="")


def _read_whole_characters(file: io.BufferedReader) -> bytes:
    """UTF-8 that ended within a character would pass for Windows-1252."""
    chunk = file.read(CHUNK_BYTES)
    for _ in range(3):
        if b"\x80" <= file.peek(1)[:1] < b"\xc0":
            chunk += file.read(1)
    return chunk


def _encoding(sample: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    allowed = NARROW
    if (zero := sample.find(0)) >= 0:
        # Only UTF-16 has zero bytes, and a pair of bytes with a zero ends a character.
        last = sample.rindex(0, 0, zero + WIDE_SAMPLE_BYTES)
        sample, allowed = sample[: last - last % 2 + 2], WIDE
    matches = from_bytes(
        sample, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise _not_text(name)
    return min(matches, key=lambda match: (match.encoding == "cp1252", match)).encoding


def _not_text(name: str) -> ValueError:
    return ValueError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor a Parquet, xlsx, .npz or IDX "
        "file. If it is a table, save it as CSV in UTF-8."
    )
