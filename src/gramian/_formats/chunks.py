"""A source's bytes as an iterator of chunks, which can be looked into without being used up."""

import io
import itertools
import os
from collections.abc import Iterator
from typing import Any

# Several times the largest data that exact kernel methods can train on. It stops an archive or a
# stream that would otherwise fill the memory.
MAX_BYTES = 8 * 2**30
# The end of each stream in an archive copies the rest of a chunk, so chunks are small.
CHUNK_BYTES = 2**16
# Enough of a file to tell what kind it is.
HEAD_BYTES = 2**16


def name_of(source: str | os.PathLike[str]) -> str:
    """What messages call the source."""
    return "standard input" if source == "-" else os.fspath(source)


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of the bytes, and all the chunks again."""
    head = bytearray()
    for chunk in chunks:
        head += chunk
        if len(head) >= HEAD_BYTES:
            break
    return bytes(head), itertools.chain([bytes(head)], chunks)


def joined(chunks: Iterator[bytes], name: str, limit: int | None = None) -> bytes:
    content = io.BytesIO()
    for chunk in chunks:
        check_size(content.tell() + len(chunk), name, limit)
        content.write(chunk)
    return content.getvalue()


def as_file(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_ChunkReader(chunks), CHUNK_BYTES)


def check_size(size: int, name: str, limit: int | None = None) -> None:
    if size > (limit := limit or MAX_BYTES):
        raise ValueError(f"{name} holds more than the limit of {limit / 2**30:g} GiB of data.")


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count
