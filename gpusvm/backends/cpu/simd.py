"""Strips: numbers that a compiled loop holds in vector registers, and their operations.

Numba will not keep a row of sums in registers by itself. LLVM fits these to any processor.
A place is an offset, in values, from the start of a contiguous array. Nothing checks it.
In a product, an int32 stands for a pair of int16.
"""

import math
from decimal import Decimal
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpusvm.backends.compiler import Vector, intrinsic
from gpusvm.backends.jit import LINE

STRIP = 64
HALF = STRIP // 2  # for work that would overflow sixteen registers with a whole strip

_INT32 = ir.IntType(32)
_FUSED = ["contract"]
# For each width of float: the terms of exp's series, and the exponent below which it is taken as
# zero, which keeps slow subnormals out of later sums.
_EXP = {32: (8, -60.0), 64: (14, -600.0)}
_LN2 = Decimal(2).ln()


def _spread(builder: Any, value: Any, length: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, length)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, length)(None))


def _makers(length: int) -> tuple[Any, Any]:
    def load(_: Any, array: Any, place: Any) -> Any:
        kind = Vector(array.dtype, length)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(kind.address(context, builder, array, *arguments), align=1)

        return kind(array, types.intp), generate

    def spread(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _spread(builder, arguments[0], length)

        return Vector(value, length)(value), generate

    return intrinsic(load), intrinsic(spread)


load, spread = _makers(STRIP)
load_half, spread_half = _makers(HALF)
load_line, spread_line = _makers(LINE)


@intrinsic
def store(_: Any, array: Any, place: Any, strip: Any) -> Any:
    kind = Vector(array.dtype, strip.length)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], kind.address(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.intp, kind), generate


@intrinsic
def plus(_: Any, strip: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        add = builder.add if strip.dtype == types.int32 else builder.fadd
        return add(arguments[0], _spread(builder, arguments[1], strip.length))

    return strip(strip, strip.dtype), generate


@intrinsic
def times(_: Any, strip: Any, factor: Any) -> Any:
    """In the type of `factor`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, factors = arguments[0], _spread(builder, arguments[1], strip.length)
        if strip.dtype == types.int32:
            values = builder.sitofp(values, factors.type)
        return builder.fmul(values, factors)

    return Vector(factor, strip.length)(strip, factor), generate


@intrinsic
def twice(_: Any, value: Any) -> Any:
    """Of one operand of a product."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value != types.int32:
            return builder.fadd(arguments[0], arguments[0])
        return builder.and_(builder.shl(arguments[0], _INT32(1)), _INT32(~(1 << 16)))  # no carry

    return value(value), generate


@intrinsic
def add_multiple(_: Any, total: Any, weight: Any, strip: Any) -> Any:
    """total + weight * strip, in the type of `total`. For pairs, that is their dot product."""

    def floats(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, factor, values = arguments
        factors, values = _spread(builder, factor, total.length), builder.fpext(values, sums.type)
        return builder.fadd(sums, builder.fmul(factors, values, flags=_FUSED), flags=_FUSED)

    def pairs(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """In the form that LLVM knows as x86's pmaddwd."""
        sums, pair, values = arguments
        count = 2 * total.length
        narrow, wide = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
        operands = _spread(builder, pair, total.length), values
        products = builder.mul(*(builder.sext(builder.bitcast(v, narrow), wide) for v in operands))
        even, odd = (
            builder.shuffle_vector(products, products, sums.type(list(range(first, count, 2))))
            for first in (0, 1)
        )
        return builder.add(sums, builder.add(even, odd))

    return total(total, total.dtype, strip), pairs if total.dtype == types.int32 else floats


@intrinsic
def exp(_: Any, strip: Any) -> Any:
    """For x ≤ 0, as exp(x) = 2ⁿ exp(x − n ln 2), where n is the integer nearest to x / ln 2."""
    bits = strip.dtype.bitwidth
    terms, negligible = _EXP[bits]
    fraction = int(np.finfo(strip.dtype.name).nmant)
    short_ln2 = round(_LN2 * 2 ** (bits // 2)) / 2 ** (bits // 2)  # its multiples are exact

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x = arguments[0]
        word = ir.VectorType(ir.IntType(bits), strip.length)

        def constant(value: float) -> Any:
            return _spread(builder, x.type.element(value), strip.length)

        def fused(a: Any, b: Any, c: float | Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=_FUSED), c, flags=_FUSED)

        zero, rounder = constant(0), constant(1.5 * 2**fraction)
        matters = builder.fcmp_ordered(">", x, constant(negligible))
        x = builder.select(builder.fcmp_ordered("<", x, zero), x, zero)
        rounded = fused(x, constant(float(1 / _LN2)), rounder)  # n is in its lowest bits
        n = builder.fsub(rounded, rounder)
        rest = fused(n, constant(-short_ln2), x)
        rest = fused(n, constant(float(Decimal(short_ln2) - _LN2)), rest)
        series = constant(1 / math.factorial(terms - 1))
        for k in reversed(range(terms - 1)):
            series = fused(series, rest, constant(1 / math.factorial(k)))
        power = builder.shl(builder.bitcast(rounded, word), word([fraction] * strip.length))
        scaled = builder.add(builder.bitcast(series, word), power)
        return builder.select(matters, builder.bitcast(scaled, x.type), zero)

    return strip(strip), generate
