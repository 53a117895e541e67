import os
import subprocess
import sys

import pytest

from gramian import SVC, SVR, _native
from tests.estimators.reference import assert_certified, dataset


def chosen_variant(isa):
    command = [sys.executable, "-c", "from gramian._native import native; print(native.__name__)"]
    environment = os.environ | {"GRAMIAN_ISA": isa}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("isa", "name"), [("", _native.SUPPORTED[-1]), ("Baseline", "baseline")])
def test_the_fastest_variant_is_chosen_unless_the_environment_names_another(isa, name):
    assert chosen_variant(isa).stdout.strip() == f"gramian._native._{name}"


def test_an_unknown_instruction_set_is_refused_with_the_choices():
    refusal = "GRAMIAN_ISA is 'mmx', but this processor supports only baseline"
    assert refusal in chosen_variant("mmx").stderr


@pytest.mark.parametrize("svm", [SVC, SVR])
@pytest.mark.parametrize("precision", ["auto", "double"])
def test_every_variant_trains_to_a_true_certificate(loops, svm, precision):
    X, y = dataset(svm, 1500, features=5)
    assert_certified(svm(gamma=0.2, precision=precision).fit(X, y), X, y)
