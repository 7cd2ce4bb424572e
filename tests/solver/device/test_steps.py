"""The GPU's pair steps against the host's, with no check after them to make up for a mistake."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm.solver.rounds import run_rounds
from gpusvm.solver.routes import Route
from gpusvm.solver.whole import solve_whole
from tests.solver.device.support import Pairs, device

pytestmark = pytest.mark.gpu
SUMS = pytest.mark.parametrize("sums", [1, 2])


def solved(case, side, route, dtype="float64", **settings):
    engine, rule = case.engine(side, dtype, **settings)
    rule.best = None  # so that a limit leaves the last point
    if route == "rounds":
        run_rounds(engine, rule, may_shrink=False)
    else:
        solve_whole(engine, Route(route), rule)
    return rule.state


@SUMS
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("route", ["computed", "cut", "rounds"])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 30), (17, 16), (3, 129, 68)])
def test_the_optimum_is_the_hosts(sizes, route, ties, sums):
    case = Pairs(*sizes, sums=sums, ties=ties)
    state, expected = solved(case, "device", route), solved(case, "host", route)
    beta, batch = state.beta, case.batch
    assert case.gap(beta) <= 1e-3
    assert ((batch.lower <= beta) & (beta <= batch.upper)).all()
    assert_allclose(case.layout.sum_totals(beta - batch.start), 0, atol=1e-12)
    assert_allclose(state.gradient, case.gradient(beta), atol=1e-10)
    allowed = 1e-3 / 2 * case.layout.total(abs(beta - expected.beta))  # by convexity, at this gap
    assert (abs(case.objective(beta) - case.objective(expected.beta)) <= allowed + 1e-12).all()
    assert_array_equal(state.applied, beta)
    assert (state.steps <= 2 * expected.steps + 5).all()
    assert (state.squared_moves[beta != 0] > 0).all()
    assert_allclose(state.scaled_moves, case.layout.total(state.squared_moves))


@SUMS
def test_the_steps_are_the_hosts_one_by_one_with_several_slots_a_thread(sums):
    case = Pairs(1100, 1001, sums=sums)
    linear = case.batch.linear + np.random.default_rng(0).normal(size=2101)  # so nothing ties
    case.batch = replace(case.batch, linear=linear)
    state, expected = (solved(case, side, "cut", max_steps=40) for side in ("device", "host"))
    assert state.steps == expected.steps == 40
    assert_allclose(state.beta, expected.beta, atol=1e-9)


@SUMS
@pytest.mark.parametrize("route", ["computed", "rounds"])
def test_float32_blocks(route, sums, cupy):
    case = Pairs(90, 111, sums=sums)
    state = solved(case, "device", route, "float32")
    rounding = 1e-7 * case.engine("device")[0].home.product_rounding
    assert state.violation().gap <= 1e-3
    assert_allclose(state.gradient, case.gradient(state.beta), atol=500 * rounding)


def test_an_overflow_is_not_taken_for_an_optimum():
    case = Pairs(20, 20)
    engine, rule = case.engine("device")
    rule.state.gradient[7] = np.nan
    solve_whole(engine, Route("computed"), rule)
    assert rule.history.first_gap == np.inf
    assert not rule.state.beta.any()


def test_no_launch_has_more_steps_than_its_time_allows(monkeypatch):
    case, solve, steps = Pairs(100, 100), device("inner_solve").InnerSolve, []
    engine, rule = case.engine("device")
    costs = engine.home.costs
    inner = costs.inner._replace(longest_call=9.5 * costs.inner.pair_step.at(200))
    engine.home.costs = replace(costs, inner=inner)
    end = solve.end
    monkeypatch.setattr(solve, "end", lambda s: steps.append(int(rule.state.steps[0])) or end(s))
    solve_whole(engine, Route("computed"), rule)
    assert np.diff(steps).max() == 10
    assert case.gap(rule.state.beta) <= 1e-3


@pytest.mark.parametrize("route", ["computed", "cut", "rounds"])
def test_newton_steps_fetch_a_block_that_crawls(route):
    case = Pairs(40, 41, 1, scale=0.1)
    case.batch = replace(case.batch, lower=1e6 * case.batch.lower, upper=1e6 * case.batch.upper)
    state = solved(case, "device", route)
    assert state.newton.work[0] > 0
    assert not state.newton.work[1:].any()
    assert case.gap(state.beta) <= 1e-3
    assert_allclose(state.gradient, case.gradient(state.beta), atol=1e-7)
