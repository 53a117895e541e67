from ._data import read_libsvm as read_libsvm
from ._data import write_libsvm as write_libsvm
from ._model import read_libsvm_model as read_libsvm_model
from ._model import write_libsvm_model as write_libsvm_model
from ._onnx import to_onnx as to_onnx
