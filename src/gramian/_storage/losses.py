"""The records of losses."""

from gramian._formats.model_file import Record

RECORDS: tuple[Record, ...] = ()
