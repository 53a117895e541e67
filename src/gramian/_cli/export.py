"""`gramian export`: a saved model as ONNX, or in LIBSVM's format, which has no preprocessing."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from gramian import io
from gramian._auto.model import TableModel
from gramian._cli.inputs import load_model
from gramian._cli.terminal import log
from gramian._formats.libsvm_model import LibsvmModel, write_model
from gramian._formats.libsvm_text import Ranges, format_ranges
from gramian._formats.outputs import FileKind, check_outputs, is_stream, write_atomically
from gramian._tables.scaling import Scaling
from gramian.io._model import as_libsvm
from gramian.kernels import Linear


def to_onnx(source: Path, output: Path) -> None:
    check_outputs({FileKind.ONNX: output}, source)
    io.to_onnx(load_model(source), output)


def to_libsvm(source: Path, output: Path, ranges: Path | None) -> None:
    """Scaling is folded into the model where it can be, and otherwise written beside it."""
    check_outputs({FileKind.LIBSVM_MODEL: output, FileKind.RANGES: ranges}, source)
    model = load_model(source)
    if model._encoding is not None:
        raise ValueError(
            f"{source} was trained on a table, and LIBSVM's format cannot hold its columns. Use "
            "--to onnx."
        )
    if model._decision is not None:
        raise ValueError(
            f"{source} has a threshold, which LIBSVM's format cannot hold. Use --to onnx."
        )
    base = 1 if model._base is None else model._base
    libsvm, scaling = as_libsvm(model._estimator, base), model._scaling
    if scaling and type(libsvm.kernel) is Linear:
        libsvm, scaling = _for_raw_features(libsvm, model, scaling, base), None
    if model._platt is not None:
        libsvm = replace(libsvm, platt=model._platt)
    if model._target_scaling:
        libsvm = _in_raw_units(libsvm, model._target_scaling)
    if scaling is None:
        write_model(output, libsvm)
        return
    if base == 0:
        raise ValueError(
            "This model scales its features, and svm-scale cannot restore the scaling of index 0. "
            "Train on data whose indices start at 1, or with --scale none."
        )
    content = format_ranges(_as_ranges(scaling)).encode()
    if ranges is None:
        ranges = output.with_name(f"{output.name}.range")
        if is_stream(output) or (ranges.exists() and ranges.read_bytes() != content):
            raise ValueError(
                f"The model's scaling would go to {ranges}, which may not be this model's to "
                "replace. Name the file for it with --range."
            )
    with write_atomically(ranges) as file:
        file.write(content)
        # A full disk must show before the model is replaced.
        file.flush()
        write_model(output, libsvm)
    log(
        f"Warning: {output} needs scaled features, and is wrong on raw ones. Before svm-predict, "
        f"run: svm-scale -r {shlex.quote(str(ranges))} DATA > SCALED"
    )


def _for_raw_features(
    libsvm: LibsvmModel, model: TableModel, scaling: Scaling, base: int
) -> LibsvmModel:
    """z·(x − shift)/divisor is (z/divisor)·x, plus its own value at x = 0."""
    expansion, divide = (
        model._estimator._result.expansion,
        replace(scaling, shifts=np.zeros_like(scaling.shifts)),
    )
    at_zero = expansion(scaling(csr_array((1, model.n_features_in_))))[0]
    folded = replace(expansion, centers=divide(expansion.centers), intercepts=at_zero)
    result = replace(model._estimator._result, expansion=folded)
    return LibsvmModel.of(libsvm.kind, result, libsvm.labels, base)


def _in_raw_units(libsvm: LibsvmModel, target: Scaling) -> LibsvmModel:
    vectors = replace(libsvm.vectors, leading=libsvm.vectors.leading * target.divisors)
    return replace(libsvm, vectors=vectors, rho=libsvm.rho * target.divisors - target.shifts)


def _as_ranges(scaling: Scaling) -> Ranges:
    """Mapping [shift, shift + divisor] to [0, 1] is the same scaling."""
    low, high = scaling.shifts, scaling.shifts + scaling.divisors
    return Ranges((0, 1), scaling.features + 1, low, high)
