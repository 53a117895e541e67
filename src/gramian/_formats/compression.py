"""Files that may be compressed with gzip, bzip2 or xz."""

import bz2
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from gramian._formats.atomic import write_atomically
from gramian._formats.chunks import CHUNK_BYTES, joined, name_of, peek

# One chunk can unpack to gigabytes, so it is unpacked this much at a time.
PIECE_BYTES = 2**18


@dataclass(frozen=True)
class Codec:
    name: str
    magic: bytes
    decompressor: Callable[[], Any]
    writer: Callable[[IO[bytes]], Any]


CODECS = {
    ".gz": Codec(
        "gzip",
        b"\x1f\x8b",
        partial(zlib.decompressobj, 16 + zlib.MAX_WBITS),
        # With no name or time in the header, the same data gives the same bytes.
        lambda file: gzip.GzipFile("", "wb", fileobj=file, mtime=0),
    ),
    ".bz2": Codec("bzip2", b"BZh", bz2.BZ2Decompressor, partial(bz2.open, mode="wb")),
    ".xz": Codec("xz", b"\xfd7zXZ\0", lzma.LZMADecompressor, partial(lzma.open, mode="wb")),
}


def read_bytes(source: str | os.PathLike[str]) -> bytes:
    """The decompressed content of a file, or of standard input for "-"."""
    return joined(read_chunks(source), name_of(source))


def read_chunks(source: str | os.PathLike[str]) -> Iterator[bytes]:
    """The same a piece at a time, in bounded memory and so with no limit on the size."""
    with nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as file:
        head, chunks = peek(iter(partial(file.read, CHUNK_BYTES), b""))
        codec = next((codec for codec in CODECS.values() if head.startswith(codec.magic)), None)
        if codec is None:
            yield from chunks
            return
        try:
            yield from _decompress(chunks, codec)
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(
                f"{name_of(source)} is a truncated or damaged {codec.name} archive: {error}."
            ) from None


@contextmanager
def write_compressed(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that is written atomically, and compressed as its suffix says."""
    codec = CODECS.get(Path(path).suffix.lower())
    with (
        write_atomically(path) as file,
        codec.writer(file) if codec else nullcontext(file) as out,
    ):
        yield out


def _decompress(chunks: Iterator[bytes], codec: Codec) -> Iterator[bytes]:
    """Every stream of an archive. bz2.open and lzma.open drop a damaged later one in silence."""
    stream = codec.decompressor()
    for chunk in chunks:
        # Zeros may pad the end of a stream.
        while chunk := chunk.lstrip(b"\0") if stream.eof else chunk:
            if stream.eof:
                stream = codec.decompressor()
            while not stream.eof and (piece := stream.decompress(chunk, PIECE_BYTES)):
                yield piece
                # zlib hands back the input that it has not used; the others keep it.
                chunk = getattr(stream, "unconsumed_tail", b"")
            chunk = stream.unused_data
    if not stream.eof:
        raise EOFError("it ends too early")
