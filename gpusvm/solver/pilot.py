"""The share of the variables that will be support vectors, from two small samples of the rows.

It falls about as a power of the number of rows. The best route for a tenth and for nine tenths
differ by a factor of three or more either way, and the first rounds do not tell them apart.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpusvm.kernels.matrix import KernelMatrix
from gpusvm.solver.problem import Batch
from gpusvm.solver.progress import ProgressBar
from gpusvm.solver.settings import Settings
from gpusvm.solver.state import State

_LEAST_STRIDE, _MOST_ROWS = 12, 1024  # of the larger sample
_SMALLER = 4  # times, is the other
_STEPS_A_VARIABLE = 10  # at most: by then the support vectors are known
_TOL = 0.03  # of the first gap


def support_share(
    state: State,
    matrix: KernelMatrix,
    settings: Settings,
    descend: Callable[[KernelMatrix, Settings, State], None],
) -> float:
    """For a batch that starts from zero."""
    batch, layout = state.batch, state.layout
    stride = max(_LEAST_STRIDE, -(-len(layout.rows_in_use) // _MOST_ROWS))
    tol = np.maximum(state.tol, _TOL * state.violation().gap)
    quiet = replace(settings, progress=ProgressBar(), stage_seconds=defaultdict(float))

    def share_at(stride: int) -> float:
        rows = layout.rows_in_use[::stride]
        inside, part = np.isin(layout.row_of, rows, kind="table"), matrix.subset(rows)
        arrays = (array[inside] for array in (batch.linear, batch.lower, batch.upper, batch.start))
        sample = State(Batch(layout.restricted(rows), *arrays), tol, part.row_stats.magnitudes)
        steps = _STEPS_A_VARIABLE * int(sample.layout.sizes.max())
        descend(part, replace(quiet, max_steps=steps), sample)
        return (np.count_nonzero(sample.beta) + 1) / (len(sample.beta) + 1)

    larger, smaller = share_at(stride), share_at(_SMALLER * stride)
    return float(larger * min(1, larger / smaller) ** math.log(stride, _SMALLER))
