import numpy as np
import pytest

from gramian._cli.options import Task
from gramian._cli.sample import Sample
from gramian._cli.train.folds import make_folds

ROWS = np.zeros((60, 1))
LABELS = np.repeat(["a", "b"], [45, 15])
GROUPS = np.arange(60) % 12


def held_out(folds):
    return [test.tolist() for _, test in folds]


def test_folds_are_stratified_and_shuffled_by_the_seed():
    one, again, other = (make_folds(Sample(ROWS, LABELS), Task.CLASSES, 3, s) for s in (1, 1, 2))
    assert held_out(one) == held_out(again) != held_out(other)
    assert [np.count_nonzero(LABELS[test] == "b") for _, test in one] == [5, 5, 5]
    assert sorted(np.concatenate(held_out(one))) == list(range(60))


@pytest.mark.parametrize(("cv", "count"), [(None, 5), (3, 3), ("loo", 12)])
@pytest.mark.parametrize("task", [Task.CLASSES, Task.QUANTITIES])
def test_no_group_is_on_both_sides_of_a_fold(task, cv, count):
    folds = make_folds(Sample(ROWS, LABELS, groups=GROUPS), task, cv, 0)
    assert len(folds) == count
    assert sorted(np.concatenate(held_out(folds))) == list(range(60))
    assert all(set(GROUPS[train]).isdisjoint(GROUPS[test]) for train, test in folds)


def test_a_fold_trains_on_all_earlier_moments_and_no_others():
    times = np.random.default_rng(0).integers(0, 9, 60).astype(float)
    folds = make_folds(Sample(ROWS, times=times), Task.QUANTITIES, 4, 0)
    assert len(folds) == 4
    for train, test in folds:
        assert train.tolist() == np.flatnonzero(times < times[test].min()).tolist()


def test_time_with_groups_drops_the_held_out_groups_from_training():
    times, groups = np.arange(60.0), np.arange(60) // 7
    for train, test in make_folds(Sample(ROWS, groups=groups, times=times), Task.QUANTITIES, 3, 0):
        assert groups[train].max() < groups[test].min()
    with pytest.raises(ValueError, match="nothing to train on"):
        make_folds(Sample(ROWS, groups=GROUPS, times=times), Task.QUANTITIES, 3, 0)


def test_a_class_with_fewer_rows_than_folds_is_reported():
    sample = Sample(ROWS, np.repeat(["a", "b"], [57, 3]))
    with pytest.warns(UserWarning, match="5 rows of the class 'b', but there are only 3"):
        assert len(make_folds(sample, Task.CLASSES, None, 0)) == 5
    with pytest.raises(ValueError, match="4 rows of the class 'b', but there are only 3"):
        make_folds(sample, Task.CLASSES, 4, 0)


@pytest.mark.parametrize(
    ("cv", "columns"), [("loo", {}), (3, {"groups": GROUPS}), (3, {"times": np.arange(60.0)})]
)
def test_a_rare_class_is_reported_for_every_kind_of_fold(cv, columns):
    labels = np.array([*"ab" * 29, *"ac"])
    with pytest.warns(UserWarning, match="class 'c', but there are only 1"):
        make_folds(Sample(ROWS, labels, **columns), Task.CLASSES, cv, 0)


def test_a_fold_with_one_class_to_train_on_is_refused():
    with pytest.raises(ValueError, match="train on the class 'a' alone"):
        make_folds(Sample(ROWS, LABELS, times=np.arange(60.0)), Task.CLASSES, None, 0)


@pytest.mark.parametrize(("rows", "count"), [(1, 1), (12, 1), (13, 2), (1000, 5)])
def test_intervals_take_no_more_folds_than_they_need(rows, count):
    assert len(make_folds(Sample(ROWS), Task.QUANTITIES, None, 0).holding_out(rows)) == count
