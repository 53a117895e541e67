"""From bytes to text, a piece at a time."""

import codecs
import io
from collections.abc import Iterator

from gramian._formats.compression import CHUNK_BYTES, as_file

# Among all code pages, a table's few accents are too little to choose by.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
# Tables are full of digits and punctuation, which charset-normalizer counts as mess.
MAX_MESS = 1.0


def as_utf8(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The encoding is chosen where the text first leaves ASCII, however late that is."""
    file, decoder, line = as_file(chunks), None, 1
    # Ending with a line keeps the characters of UTF-8 whole.
    while chunk := file.read(CHUNK_BYTES) + file.readline(CHUNK_BYTES):
        if decoder is None and not (chunk.isascii() and b"\0" not in chunk):
            decoder = codecs.getincrementaldecoder(_encoding(chunk, name))()
        if decoder:
            try:
                chunk = decoder.decode(chunk, final=not file.peek(1)).encode()
            except UnicodeDecodeError as error:
                line += error.object[: error.start].count(b"\n")
                raise ValueError(
                    f"{name}, line {line}: the text is not {error.encoding} like the lines "
                    "before it. Save the file as UTF-8."
                ) from None
        if b"\0" in chunk:
            raise _not_text(name)
        line += chunk.count(b"\n")
        yield chunk


def as_text(utf8: Iterator[bytes]) -> io.TextIOWrapper:
    """Lines end at LF, CRLF or CR, and keep their ends."""
    return io.TextIOWrapper(as_file(utf8), "utf-8-sig", newline="")


def _encoding(sample: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    if b"\0" in sample:
        sample = sample[: len(sample) // 2 * 2]
    best = from_bytes(sample, cp_isolation=ENCODINGS, threshold=MAX_MESS).best()
    if best is None:
        raise _not_text(name)
    return best.encoding


def _not_text(name: str) -> ValueError:
    return ValueError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor a Parquet, xlsx, .npz or IDX "
        "file. If it is a table, save it as CSV in UTF-8."
    )
