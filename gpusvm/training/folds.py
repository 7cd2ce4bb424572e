"""All the folds of a cross-validation as one batch, along a rising path of Cs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpusvm.backends.base import NDArray, Terms
from gpusvm.backends.threads import spans
from gpusvm.model.multiclass import Splits
from gpusvm.solver.linear.batches import LinearSolver
from gpusvm.solver.settings import BYTES_A_VARIABLE
from gpusvm.solver.solve import Solver
from gpusvm.training.duals import carried, solve_duals
from gpusvm.training.fit import Outcome
from gpusvm.training.formulations import Formulation
from gpusvm.training.task import Rows, Wave, waves

_SCORE_ERROR = 3e-2  # bound on a held-out decision, beyond which the next evaluator computes them
_BYTES_A_COEFFICIENT = 32  # of a solution that waits to be scored
_LEAST_BYTES, _MOST_WAITING = 32 << 20, 256 << 20


def fold_batches(solver: Solver, rows: Rows, splits: Splits, folds: int) -> list[slice]:
    """As many folds together as memory allows."""
    sizes = rows.problem_sizes(splits)
    each = _BYTES_A_COEFFICIENT * sizes.sum() + BYTES_A_VARIABLE * sizes.max()
    return spans(folds, int(_room(solver) // each))


def train_path(
    solver: Solver,
    formulation: Formulation,
    rows: Rows,
    splits: Splits,
    weights: NDArray,
    Cs: NDArray,
    tol: float,
) -> Iterator[dict[int, list[Outcome]]]:
    """Each fold's outcome for a few Cs at a time, which are given by their positions.

    `weights` has a line for each fold, which is zero where rows are held out.
    """
    for line in weights:
        formulation.check(splits, rows.group_weights(line))
    settings, sizes = solver.settings, rows.problem_sizes(splits)
    all_waves = waves(splits, rows.edges, settings.wave_variables(solver.matrix) // len(weights))
    if len(all_waves) == 1 and _has_room_for(solver, sizes, len(weights), Cs):
        yield _all_at_once(solver, formulation, rows, all_waves[0], weights, Cs, tol)
        return
    last: dict[int, tuple[NDArray, float]] = {}  # each wave's β, and its C
    each = _BYTES_A_COEFFICIENT * sizes.sum() * len(weights)
    for span in spans(len(Cs), int(min(_room(solver), _MOST_WAITING) // each)):
        outcomes = {int(c): [Outcome(len(sizes)) for _ in weights] for c in np.argsort(Cs)[span]}
        for w, wave in enumerate(all_waves):
            variables = wave.variables(rows, weights, formulation.sums)
            for c in outcomes:
                posed = replace(formulation, C=Cs[c])
                guess = carried(*last[w], variables, Cs[c]) if w in last else None
                duals = solve_duals(solver, posed, variables, tol, guess)
                if w in last and (duals.solution.steps >= settings.max_steps).any():
                    # Where max_iter decides the model, a head start would favour this C.
                    duals = solve_duals(solver, posed, variables, tol, None)
                terms = duals.terms
                for fold, outcome in enumerate(outcomes[c]):
                    outcome.record(wave.problems, duals, terms, fold * len(wave.problems))
                settings.progress.advance(variables.layout.problems)
                last[w] = duals.solution.beta, Cs[c]
        yield outcomes


def _has_room_for(solver: Solver, sizes: NDArray, folds: int, Cs: NDArray) -> bool:
    """Whether the problems of several Cs would step at once. If so, a path would idle a GPU."""
    copies = folds * len(Cs)
    if len(Cs) == 1 or copies * len(sizes) > solver.together or not np.isfinite(Cs).all():
        return False
    return bool(copies * sizes.sum() <= solver.settings.wave_variables(solver.matrix))


def _all_at_once(
    solver: Solver,
    formulation: Formulation,
    rows: Rows,
    wave: Wave,
    weights: NDArray,
    Cs: NDArray,
    tol: float,
) -> dict[int, list[Outcome]]:
    """Each C scales the weights, so its folds are only more folds."""
    folds, count = len(weights), len(wave.problems)
    variables = wave.variables(rows, np.kron(Cs[:, None], weights), formulation.sums)
    duals = solve_duals(solver, replace(formulation, C=1.0), variables, tol, None)
    outcomes, terms = [Outcome(count) for _ in range(len(Cs) * folds)], duals.terms
    for i, outcome in enumerate(outcomes):
        outcome.record(wave.problems, duals, terms, i * count)
    solver.settings.progress.advance(variables.layout.problems)
    return {c: outcomes[c * folds : (c + 1) * folds] for c in range(len(Cs))}


def _room(solver: Solver) -> float:
    return max(solver.settings.budget(solver.matrix).host, _LEAST_BYTES)


def decisions_at(
    solver: Solver, rows: Rows, outcomes: list[Outcome], held_out: NDArray
) -> list[NDArray]:
    """Each outcome's decisions (rows × problems) at X[held_out], from shared kernel values."""
    count = outcomes[0].count
    shifted = [o.terms._replace(target=o.terms.target + i * count) for i, o in enumerate(outcomes)]
    terms = Terms(*map(np.concatenate, zip(*shifted, strict=True)))
    check = solver.check
    inexact = check.is_coarse or check.largest_error > _SCORE_ERROR
    evaluator = check.reference if inexact else check.evaluator
    values = solver.matrix.product_at(evaluator, terms, count * len(outcomes), held_out)
    parts = np.split(values, len(outcomes))
    for part, outcome in zip(parts, outcomes, strict=True):
        if outcome.planes:
            assert isinstance(solver, LinearSolver)
            part[list(outcome.planes)] = solver.values_at(list(outcome.planes.values()), held_out)
    return [part.T + o.intercept + rows.offset for part, o in zip(parts, outcomes, strict=True)]
