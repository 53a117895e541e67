"""The audit of a model with a learned kernel.

The kernel, each row's variance and a probit's targets were learned, and are part of the problem.
Given those, each leaf's coefficients solve (K + diag(variances))c = targets − prior mean.
"""

from typing import Any

import numpy as np

from gramian._auto.learned import LearnedModel, fingerprint
from gramian._training.learned.machine import TOL
from gramian._validation.inputs import checked_weights
from gramian.duality._audit import Audit, Objectives


def audit_learned(model: LearnedModel, X: Any, y: Any, sample_weight: Any) -> Audit:
    audit, ensemble = Audit(), model.ensemble
    weights = checked_weights(sample_weight, X.shape[0])
    targets = np.asarray(y, None if hasattr(model, "classes_") else float).ravel()
    if len(targets) != X.shape[0] or fingerprint(X, targets, weights) != model.fingerprint:
        audit.faults.append("These are not the rows and weights that the model was trained on.")
    for machine in ensemble.machines:
        for number, leaf in enumerate(machine.leaves):
            rows = ensemble.centers[leaf.centers]
            B, c = ensemble.basis(rows), leaf.coefficients
            centered = leaf.targets - B @ machine.linear
            centered -= rows.rare @ machine.rare if len(machine.rare) else 0
            fitted = ensemble.leaf_outputs(
                machine, number, rows, B, machine.embedding(ensemble.basis, B)
            )
            residuals = leaf.targets + machine.means - fitted - leaf.variances * c
            dual, gap = np.sum(c * (centered + residuals)), np.sum(residuals**2 / leaf.variances)
            violation = np.abs(residuals).max()
            limit = TOL * max(1, np.ptp(centered, axis=0).max())
            audit.problems.append(
                Objectives(dual + gap, dual, violation, violation / limit, rounding_floor=TOL**2)
            )
    return audit
