"""Problems so small that all their variables make one block, and need no working sets."""

import numpy as np

from gpusvm.backends.base import NDArray
from gpusvm.backends.threads import spans
from gpusvm.solver.engine import Engine
from gpusvm.solver.routes import Route
from gpusvm.solver.stopping import StoppingRule


def solve_whole(engine: Engine, route: Route, rule: StoppingRule) -> None:
    layout, threads = rule.state.layout, engine.matrix.threads
    distinct = layout.problems // layout.folds  # the folds of a problem share one Gram block

    def solve_stack(originals: NDArray) -> None:
        problems = (originals + distinct * np.arange(layout.folds)[:, None]).ravel()
        stack = whole.load(problems, originals, route)
        while len(live := rule.live(problems)):
            threads.check()
            rule.offer_best(live, whole.read_gradient)
            # When time is up, it does only enough to be usable.
            whole.improve(stack, 0.5 if rule.settings.out_of_time else 0.0)

    with rule.settings.stage("whole blocks"):
        whole, source = engine.whole(rule), engine.grams.source(route)
        workers = source.workers(threads, 0.3 * int(layout.sizes.max()) ** 2 * layout.problems)
        most = min(whole.stack_lines(route), -(-distinct // workers))
        order = layout.sizes[:distinct].argsort(kind="stable")
        source.map(threads, solve_stack, [order[span] for span in spans(distinct, most)])
        whole.read_gradient()
