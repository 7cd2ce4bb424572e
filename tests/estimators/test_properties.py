"""Whatever the problem, the result is optimal, or the fit says that it is not."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.kkt import kkt_gap, kkt_gap_of_coef
from tests.estimators.support import NAMES, assert_optimal, fit_or_explain, make, task

pytestmark = pytest.mark.filterwarnings("ignore:gamma='scale' is")
EXCUSES = re.compile("Raise tol|margin is zero|nu is infeasible|overflow|same class")


def powers_of_ten(low, high):
    return st.integers(low, high).map(lambda exponent: 10.0**exponent)


@st.composite
def problems(draw, name, scales, offsets, Cs, weight_range):
    seed, n, d = draw(st.integers(0, 999)), draw(st.integers(12, 80)), draw(st.integers(2, 5))
    X, y = task(name, n, d, classes=draw(st.integers(2, 3)), seed=seed)
    X = X * [draw(scales) for _ in range(d)] + [draw(offsets) for _ in range(d)]
    rng = np.random.default_rng(seed)
    uneven = weight_range ** rng.uniform(-1, 1, n) * (np.arange(n) % 7 < 6)
    params = {
        "kernel": draw(st.sampled_from(["rbf", "linear", "poly", "sigmoid"])),
        "gamma": draw(st.sampled_from(["scale", "auto", 0.01])),
        "coef0": draw(st.sampled_from([0.0, 1.0, -1.0])),
        "C": draw(Cs),
        "nu": draw(st.sampled_from([0.5, 0.1, 0.001, 0.9])),
    }
    model = make(name, max_time=30)
    model.set_params(**{key: params[key] for key in params.keys() & model.get_params().keys()})
    return model, X, y, draw(st.sampled_from([None, uneven]))


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=30)
@given(data=st.data())
def test_ordinary_problems_are_solved(name, path, data):
    model, X, y, weight = data.draw(
        problems(name, powers_of_ten(-1, 1), st.sampled_from([0, 3]), powers_of_ten(-2, 2), 2)
    )
    if reason := fit_or_explain(model, X, y, weight):
        assert name == "NuSVC", reason
        assert re.search("margin is zero|nu is infeasible", reason)
    else:
        assert_optimal(model, X, y, weight)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=30)
@given(data=st.data())
def test_extreme_problems_are_solved_or_explained(name, path, data):
    offsets = st.sampled_from([0, 0, 100, -1e4, 1e9])
    model, X, y, weight = data.draw(
        problems(name, powers_of_ten(-4, 4), offsets, powers_of_ten(-4, 7), 100)
    )
    if reason := fit_or_explain(model, X, y, weight):
        assert EXCUSES.search(reason)
        return
    if model.kernel == "linear" and name != "OneClassSVM":
        X = X - np.median(X, axis=0)  # the same problem, in which the oracle keeps its digits
    if (planes := model._machine.planes) is None:
        assert kkt_gap(model, X, y, weight, direct=True) <= 1.5 * model.tol
        return
    # Then coef_ is optimal, and only rounding keeps the dual coefficients from giving it.
    assert kkt_gap_of_coef(model, X, y, weight) <= 1.5 * model.tol
    held, vectors = np.diff(planes.indptr) > 0, X[model.support_]
    beta, lengths = model._machine.weights[held], np.linalg.norm(vectors, axis=1)
    apart = np.linalg.norm(planes[held].toarray() - beta @ vectors, axis=1)
    assert (
        apart * lengths.max() <= model.tol + 1e-13 * (abs(beta) @ lengths) * lengths.max()
    ).all()


def drawn(seed):
    """One of a family of extreme problems, of which thousands have been searched for faults."""
    rng, name = np.random.default_rng(seed), NAMES[seed % 5]
    n, d = rng.integers(12, 80), rng.integers(2, 6)
    X, y = task(name, n, d, classes=rng.integers(2, 4), seed=seed)
    X = X * 10.0 ** rng.integers(-4, 5, d)
    X += rng.choice([0, 0, 100, -1e4, 1e9], d) * (rng.random() < 0.6)
    weight = 100 ** rng.uniform(-1, 1, n) * (np.arange(n) % 7 < 6) if rng.random() < 0.5 else None
    params = {
        "kernel": str(rng.choice(["rbf", "linear", "poly", "sigmoid"])),
        "gamma": ["scale", "auto", 0.01][rng.integers(3)],
        "coef0": float(rng.choice([0, 1, -1])),
        "C": 10.0 ** rng.integers(-4, 8),
        "nu": float(rng.choice([0.5, 0.1, 0.001, 0.9])),
    }
    model = make(name)
    model.set_params(**{key: params[key] for key in params.keys() & model.get_params().keys()})
    return model, X, y, weight


@pytest.mark.parametrize("seed", [23, 473, 1213, 2078])
def test_a_start_that_cancels_hides_no_error(seed, path):
    model, X, y, weight = drawn(seed)
    assert_optimal(model.fit(X, y, weight), X, y, weight)


@pytest.mark.parametrize("seed", [292, 1012, 3447])
def test_sums_do_not_drift_over_many_steps(seed, path):
    model, X, y, weight = drawn(seed)
    assert_optimal(model.fit(X, y, weight), X - np.median(X, axis=0), y, weight)
