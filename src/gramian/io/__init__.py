"""Reading and writing LIBSVM's files."""

from gramian.io._data import read_libsvm, write_libsvm

__all__ = ["read_libsvm", "write_libsvm"]
