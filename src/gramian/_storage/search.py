"""The record of a search's result."""

from gramian._formats.model_file import Record

RECORDS: tuple[Record, ...] = ()
