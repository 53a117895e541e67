"""From bytes to text, a piece at a time."""

import codecs
import io
import json
from collections.abc import Iterator

from gramian._formats.compression import CHUNK_BYTES, as_file


def as_utf8(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The encoding is chosen where the text first leaves ASCII, however late that is."""
    file, decoder, line = as_file(chunks), None, 1
    # Ending with a line keeps the characters of UTF-8 whole.
    while chunk := file.read(CHUNK_BYTES) + file.readline(CHUNK_BYTES):
        if decoder is None and not (chunk.isascii() and b"\0" not in chunk):
            encoding = _encoding(chunk, name)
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
        if b"\0" in chunk:
            raise _not_text(name)
        line += chunk.count(b"\n")
        yield chunk


def as_text(utf8: Iterator[bytes]) -> io.TextIOWrapper:
    """Lines end at LF, CRLF or CR, and keep their ends."""
    return io.TextIOWrapper(as_file(utf8), "utf-8-sig", newline="")


def _encoding(sample: bytes, name: str) -> str:
    """By the bytes' structure. A table's few signs among digits mislead any guess by language."""
    if b"\0" in sample:
        # Like JSON, a table starts with a byte order mark or with ASCII.
        if (wide := json.detect_encoding(sample)).startswith("utf-8"):
            raise _not_text(name)
        return wide
    # Other bytes seldom form UTF-8 by chance. A few faults in it are reported by their line.
    text = sample.decode(errors="ignore")
    sound = len(text.encode())
    return "utf-8" if sound - len(text) >= len(sample) - sound else "cp1252"


def _not_text(name: str) -> ValueError:
    return ValueError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor a Parquet, xlsx, .npz or IDX "
        "file. If it is a table, save it as CSV in UTF-8."
    )
