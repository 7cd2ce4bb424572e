"""What work costs on a device, and how much of it suits that device at once.

Choices of evaluator, route and size read one of these records. A wrong figure costs time,
and never accuracy.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple


class Rate(NamedTuple):
    """Nanoseconds for one float32 kernel value."""

    fixed: float
    per_feature: float  # or for each non-zero, where rows are compressed

    def at(self, features: float) -> float:
        return self.fixed + self.per_feature * features


UNAVAILABLE = Rate(math.inf, 0)


class InnerCosts(NamedTuple):
    """Nanoseconds for the work on Gram blocks, on the side that holds them."""

    pair_step: Rate  # for each variable of the block
    together: int  # problems that step in the time of one, threads aside
    longest_call: float  # so that Ctrl-C is answered
    largest_block: int  # variables of a whole block
    largest_computed: int  # and of one that is computed alone; twice this for folds, which share it
    placed_value: float  # to put one value in a working set's block
    joined_value: float  # to join one from the parts of a whole block
    cut_value: float  # to cut one from a whole Gram matrix
    fresh_value: float  # to write one of that matrix
    far_value: float  # more, for each beyond `near_values`: they need fresh memory
    near_values: int
    problem: float  # to manage one problem's working set through all its rounds
    variable: float  # more, for each of its variables


@dataclass(frozen=True, kw_only=True)
class Costs:
    inner: InnerCosts

    # A kernel value, by each evaluator.
    dense: Rate
    sparse: Rate
    strips: Rate
    grid: Rate  # for each pair of features that are not both zero
    direct: Rate
    lookup: float  # from a matrix that is held
    float64: float  # times as long as float32

    # Nanoseconds.
    cached_value: float  # to read one from the cache, and add it to a float64 sum
    worth_caching: float  # a value that costs less is computed again
    host_value: float  # to bring one value of a Gram block to the host
    gathered_byte: float  # to copy rows before a product
    tile: float  # to start one tile, where they are not batched
    rounds: float  # the fixed part of all the rounds of a descent

    # Budgets.
    tile_values: int  # float32 kernel values in one tile
    upload_values: int  # of a prediction's X that are on the device at once
    panel_width: int  # columns of a tile
    stack_values: int  # Gram block entries of the problems that are stacked in one array
    wave_variables: int  # variables of the problems that advance together
    full_speed_rows: int  # a dense product of fewer rows costs much more for each value
    few_rows: int  # × a value's nanoseconds: so many are predicted with the vectors as columns


# Measured on one core of an AMD EPYC with AVX2, over the rows of benchmarks/workloads.py.
CPU = Costs(
    inner=InnerCosts(
        pair_step=Rate(0, 0.7),
        together=1,
        longest_call=4e8,
        largest_block=1 << 15,  # its slots leave 8 bits of a float32 to rank them by
        largest_computed=2048,  # one thread computes it
        placed_value=1.5,
        joined_value=0.7,
        cut_value=0.6,
        fresh_value=0.8,
        far_value=1.5,
        near_values=1 << 24,
        problem=5e4,
        variable=400,
    ),
    dense=Rate(0.75, 0.0215),
    sparse=Rate(0.2, 0.0125),
    strips=Rate(0.55, 0.033),
    grid=Rate(0.55, 0.036),
    direct=Rate(0.25, 0.04),
    lookup=0.6,
    float64=2.5,
    cached_value=0.15,
    worth_caching=1.0,  # touching fresh memory costs about this much
    host_value=0.0,
    gathered_byte=0.125,
    tile=1e5,
    rounds=1e7,
    tile_values=1 << 19,  # fits a core's own cache
    upload_values=1 << 62,  # nothing is copied
    panel_width=1 << 11,
    stack_values=1 << 20,
    wave_variables=1 << 17,  # so that one wave's memory is reused by the next
    full_speed_rows=512,
    few_rows=24,
)
# Likewise with AVX-512, but for the grid, which is taken to gain as the strips do.
WIDE_CPU = replace(CPU, dense=Rate(0.6, 0.01), strips=Rate(0.15, 0.0135), grid=Rate(0.15, 0.015))


FIT_SHARE = 0.25  # of a Gram matrix: the easiest benchmark fits take as long as so many values


def least_seconds(values: float, features: float) -> float:
    """For kernel values on one core, if half of the features are zeros that can be skipped."""
    return 1e-9 * values * WIDE_CPU.dense.at(features) / 2


class Card(NamedTuple):
    """What CUDA says of a GPU."""

    memory: int  # bytes
    processors: int  # streaming multiprocessors
    float64_ratio: int  # float32's speed, over float64's


CONSUMER_CARD = Card(memory=8 << 30, processors=46, float64_ratio=64)


def gpu_costs(card: Card) -> Costs:
    """Estimated, and NOT measured on any GPU.

    A multiprocessor is taken to give 0.3 TFLOP/s in float32 and 10 GB/s of memory bandwidth, the
    bus 10 GB/s, and a call from Python to cost 20 µs.
    """
    byte, operation = 0.1 / card.processors, 0.0033 / card.processors
    tile_values = min(card.memory // 128, 1 << 28)  # a tile has temporaries
    inner = InnerCosts(
        pair_step=Rate(3000, 1.0),  # three barriers and two waits for memory; 10 bytes a variable
        together=card.processors,
        longest_call=1e8,  # a twentieth of what a display's watchdog allows
        largest_block=1 << 13,
        largest_computed=1 << 13,
        placed_value=12 * byte,
        joined_value=math.inf,  # it takes a call for each part
        cut_value=0.0,  # the steps read the whole matrix in place
        fresh_value=8 * byte,
        far_value=0.0,
        near_values=0,
        problem=1e3,
        variable=0,
    )
    return Costs(
        dense=Rate(8 * byte, 2 * operation),  # written, then read
        sparse=Rate(20 * byte, 200 * operation),
        strips=UNAVAILABLE,
        grid=UNAVAILABLE,
        direct=Rate(20 * byte, 20 * byte),  # each difference passes through memory five times
        lookup=20 * byte,
        float64=max(2, card.float64_ratio),
        cached_value=4 * byte + 4 * operation * card.float64_ratio,  # a conversion and a product
        worth_caching=16 * byte,
        host_value=0.4,
        gathered_byte=2 * byte,
        tile=1e5,
        rounds=2e7,  # thirty rounds of thirty calls
        tile_values=tile_values,
        upload_values=tile_values,
        stack_values=2 * tile_values,
        wave_variables=tile_values // 8,
        panel_width=1 << 16,
        full_speed_rows=2048,  # more than a product needs, since every round has a fixed cost
        few_rows=0,
        inner=inner,
    )
