"""Opens what an earlier release pickled. No other file knows an old name.

A pickle names each class by its module, and each attribute. A module that is gone is registered as
an alias, which imports nothing until it is asked for a class. So a class whose name changes must
leave its module too.
"""

import dataclasses
import functools
import importlib
import sys
from types import ModuleType
from typing import Any

#: Each old module's classes, and where they are now.
CLASSES = {
    "features._bumps": {"NormalizedBumps": "features._maps.NormalizedBumps"},
    "features._fourier": {"RandomFourier": "features._maps.RandomFourier"},
    "features._nystroem": {"Nystroem": "features._maps.Nystroem"},
    "kernels._function": {"FromFunction": "kernels._standard.FromFunction"},
    "kernels._spectrum": {"Spectrum": "kernels._standard.Spectrum"},
    "_training.machine": {"Machine": "_training.result.SVMResult"},
    "_training.representer": {"Objective": "_training.erm.Objective"},
    "_estimators.predictor": {"Predictor": "_auto.model.TableModel"},
    "_estimators.search": {"KernelSearchCV": "_search.search.KernelSearchCV"},
}
#: The attributes with new names, under today's name of their class or of one of its bases.
ATTRIBUTES = {
    "Kernel": {"_refuted": "_not_psd"},
    "BaseEstimator": {"_kernel_refuted": "_kernel_not_psd"},
    "SVMResult": {"sigmoids": "platt"},
    "BaseSVM": {"_machine": "_fitted"},
    "Expansion": {"centres": "centers", "exact": "float64"},
    "Objective": {"regulariser": "regularizer"},
}


def register_old_modules() -> None:
    for old, classes in CLASSES.items():
        alias = sys.modules[f"gramian.{old}"] = ModuleType(f"gramian.{old}")
        vars(alias)["__getattr__"] = functools.partial(_moved_class, classes)


def set_upgraded_state(instance: object, state: dict[str, Any]) -> None:
    """The `__setstate__` of a class that has none of its own."""
    vars(instance).update(upgraded(instance, state))


def upgraded(instance: object, state: dict[str, Any]) -> dict[str, Any]:
    """`state` as the instance's class has it today."""
    kinds = {kind.__name__ for kind in type(instance).__mro__}
    names = {old: new for kind in kinds for old, new in ATTRIBUTES.get(kind, {}).items()}
    state = {names.get(name, name): value for name, value in state.items()}
    if "BaseSVM" in kinds and "_fitted" in state and "history" not in vars(state["_fitted"]):
        state["_fitted"] = dataclasses.replace(state["_fitted"], history=state["history_"])
        for name in ("dual_coef_", "intercept_", "support_vectors_"):
            del state[name]
    if "RepresenterModel" in kinds and "_expansion" in state:
        state["_fitted"] = _representer_result(state)
    return state


def _representer_result(state: dict[str, Any]) -> Any:
    """Takes the fit's attributes out of `state`."""
    full, shown = state.pop("_expansion"), state.pop("dual_coef_")
    fields = {"flat": shown.ndim == 1, "dtype": shown.dtype, "history": state["history_"]}
    kind = "_training.result.RepresenterResult"
    if "_whole" in state:
        kind, full, fields["centers"] = (
            "_training.erm.ERMResult",
            state.pop("_whole"),
            state.pop("_centres"),
        )
        fields |= {name: state.pop(f"_{name}") for name in ("objective", "lams", "alpha")}
        del state["_support"]
    del state["intercept_"]
    state["X_fit_"] = full.centers
    return _class(kind).of(full, **fields)


def _class(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"gramian.{module}"), name)


def _moved_class(classes: dict[str, str], name: str) -> Any:
    if name not in classes:
        raise AttributeError(name)
    return _class(classes[name])
