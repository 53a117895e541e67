"""The records of KernelRegressor and KernelClassifier."""

from gramian._formats.model_file import Record

RECORDS: tuple[Record, ...] = ()
