"""The records of the sparse linear models."""

from gramian._formats.model_file import Record

RECORDS: tuple[Record, ...] = ()
