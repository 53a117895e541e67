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
# UTF-16 has a byte order mark, or a zero byte by the end of its first line. A later one is damage.
WIDE_START = re.compile(rb"(\xff\xfe|\xfe\xff)[^\0]*\0|[^\0\r\n]*[\r\n]?\0")
# What becomes of UTF-8's accents when they are read as Windows-1252.
GARBLED = re.compile("Ã".encode() + rb"\xc2[\xa1-\xbf]")


def as_utf8(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The encoding is chosen where the text first leaves ASCII, however late that is."""
    file, decoder, line = as_file(chunks), None, 1
    while chunk := _read_whole_characters(file):
        wide = line == 1 and bool(WIDE_START.match(chunk))
        if decoder is None and (wide or not chunk.isascii()):
            encoding = codecs.lookup(_encoding(chunk, name, wide=wide)).name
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
        if (zero := chunk.find(0)) >= 0:
            line += chunk.count(b"\n", 0, zero)
            raise _not_text(f"{name} has a zero byte in line {line}, so it")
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


def _encoding(sample: bytes, name: str, *, wide: bool) -> str:
    from charset_normalizer import from_bytes

    if wide:
        # A pair of bytes with a zero ends a character, and is never half of one.
        last = sample.rindex(0, 0, sample.index(0) + WIDE_SAMPLE_BYTES)
        sample = sample[: last - last % 2 + 2]
    matches = from_bytes(
        sample,
        cp_isolation=WIDE if wide else NARROW,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    if not matches:
        raise _not_text(name)
    return min(matches, key=lambda match: (match.encoding == "cp1252", match)).encoding


def _not_text(name: str) -> ValueError:
    return ValueError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor a Parquet, xlsx, .npz or IDX "
        "file. If it is a table, save it as CSV in UTF-8."
    )
