"""The machines of `AutoClassifier` and `AutoRegressor`, in the graph."""

from functools import reduce

import numpy as np

from gramian._auto.learned import LearnedClassifier, LearnedRegressor
from gramian._training.learned.ensemble import Ensemble
from gramian._training.learned.machine import Machine
from gramian._training.learned.partition import RegionTree
from gramian.io._onnx import kernels
from gramian.io._onnx.graph import Value, dense


def predictions(model: LearnedRegressor, rows: Value) -> Value:
    link = model.link
    m = _outputs(model.ensemble, rows) @ link.weights[:, None] + float(link.shift)
    m = m.apply("Max", 0.0) if link.nonnegative else m
    m = m * (m * m + float(link.correction)) if link.cubed else m
    return m.take(0)


def log_probabilities(model: LearnedClassifier, rows: Value) -> Value:
    logits = _outputs(model.ensemble, rows) @ model.link.weights + model.link.biases
    return logits.apply("LogSoftmax")


def _outputs(ensemble: Ensemble, rows: Value) -> Value:
    basis = ensemble.basis
    B = rows.take(basis.dense[basis.sources]).apply("Max", basis.lows).apply("Min", basis.highs)
    B, rare = (B - basis.means) / basis.divisors, rows.take(basis.rare) if len(basis.rare) else None
    members = [[_machine(ensemble, own, B, rare) for own in member] for member in ensemble.members]
    return Value.beside(*(reduce(Value.__add__, own) / float(len(own)) for own in members))


def _machine(ensemble: Ensemble, machine: Machine, B: Value, rare: Value | None) -> Value:
    """A graph cannot branch by row, so every leaf predicts every row."""
    basis = ensemble.basis
    points = B @ machine.embedding(basis, np.eye(len(basis.sources)))
    owners, terms = _leaves(machine.partition, points), []
    for number, leaf in enumerate(machine.leaves):
        expansion, linear, own_rare = ensemble.function(machine, number)
        assert expansion.kernel is not None
        block = kernels.values(expansion.kernel, points, dense(expansion.centers))
        values = block @ leaf.coefficients + B @ linear + expansion.intercepts
        values = values + rare @ (machine.rare + dense(own_rare)) if rare else values
        terms.append(values * owners.apply("Equal", float(number)).counted())
    return reduce(Value.__add__, terms)


def _leaves(partition: RegionTree, points: Value) -> Value:
    """As a column of floats."""
    nodes = points.take([0]) * 0.0
    for _ in range(partition.depth):
        heights = points @ partition.normals.T - partition.offsets
        own = heights.apply("GatherElements", nodes.counted(np.int64), axis=1)
        nodes = nodes * 2.0 + 1.0 + own.apply("Greater", 0.0).counted()
    return nodes - float(len(partition.offsets))
