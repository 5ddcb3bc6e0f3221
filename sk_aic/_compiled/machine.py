"""The vector operations that kernels are built from.

Rows are 10 to 100 numbers long. A loop that the compiler vectorises spends most of that in its
checks and its scalar remainder, so these work on whole vectors of padded rows instead. LLVM
maps the vectors to whatever the processor has.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from sk_aic._types import Floats

LANES = 8

_intrinsic: Any = intrinsic  # its annotations describe the code generator, not the call


def padded_zeros(*shape: int) -> Floats:
    """Zeros whose rows are aligned and long enough for `add_scaled` and `dot` to overrun."""
    # An odd number of cache lines per row spreads a column over the whole cache.
    padded = (*shape[:-1], LANES * (-(-shape[-1] // LANES) | 1))
    size = prod(padded)
    memory = np.zeros(size + LANES)
    start = -(memory.ctypes.data // 8) % LANES
    return memory[start : start + size].reshape(padded)


_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSED = ("contract",)


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), LANES)(None))


def _vector_at(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _vector_loop(builder: Any, start: Any, stop: Any) -> Any:
    return cgutils.for_range_slice(
        builder, builder.and_(start, start.type(-LANES)), stop, stop.type(LANES)
    )


@_intrinsic
def _add_scaled(_: Any, target: Any, factor: Any, source: Any, start: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        factors = _splat(builder, values[1])
        with _vector_loop(builder, values[3], values[4]) as (index, _):
            into = _vector_at(context, builder, target, values[0], index)
            added = builder.load(_vector_at(context, builder, source, values[2], index), align=8)
            product = builder.fmul(factors, added, flags=_FUSED)
            total = builder.fadd(builder.load(into, align=8), product, flags=_FUSED)
            builder.store(total, into, align=8)

    return types.void(target, types.float64, source, types.int64, types.int64), generate


@_intrinsic
def _copy(_: Any, target: Any, source: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        with _vector_loop(builder, values[2].type(0), values[2]) as (index, _):
            copied = builder.load(_vector_at(context, builder, source, values[1], index), align=8)
            builder.store(copied, _vector_at(context, builder, target, values[0], index), align=8)

    return types.void(target, source, types.int64), generate


def _masked_sum(builder: Any, stop: Any, add_vector: Callable[[Any, Any], Any]) -> Any:
    """Sum the first `stop` lanes; `add_vector(sums, index)` adds the next vector to the sums."""
    sums = cgutils.alloca_once_value(builder, _VECTOR(None))
    lanes = ir.VectorType(ir.IntType(64), LANES)(list(range(LANES)))
    with _vector_loop(builder, stop.type(0), stop) as (index, _):
        inside = builder.icmp_signed("<", lanes, _splat(builder, builder.sub(stop, index)))
        before = builder.load(sums)
        builder.store(builder.select(inside, add_vector(before, index), before), sums)
    total = builder.load(sums)
    for distance in (4, 2, 1):
        partners = ir.VectorType(ir.IntType(32), LANES)([i ^ distance for i in range(LANES)])
        total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
    return builder.extract_element(total, ir.IntType(32)(0))


@_intrinsic
def _dot(_: Any, left: Any, right: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def add_vector(sums: Any, index: Any) -> Any:
            a = builder.load(_vector_at(context, builder, left, values[0], index), align=8)
            b = builder.load(_vector_at(context, builder, right, values[1], index), align=8)
            return builder.fadd(sums, builder.fmul(a, b, flags=_FUSED), flags=_FUSED)

        return _masked_sum(builder, values[2], add_vector)

    return types.float64(left, right, types.int64), generate


@_intrinsic
def _count_above(_: Any, array: Any, limit: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def add_vector(sums: Any, index: Any) -> Any:
            entries = builder.load(_vector_at(context, builder, array, values[0], index), align=8)
            above = builder.fcmp_ordered(">", entries, _splat(builder, values[1]))
            return builder.fadd(sums, builder.uitofp(above, _VECTOR))

        return builder.fptosi(_masked_sum(builder, values[2], add_vector), ir.IntType(64))

    return types.int64(array, types.float64, types.int64), generate


# target[start:stop] += factor * source[start:stop], widened on both sides to whole vectors
add_scaled: Callable[[Floats, float, Floats, int, int], None] = _add_scaled
# target[:stop] = source[:stop], widened to whole vectors
copy: Callable[[Floats, Floats, int], None] = _copy
# left[:stop] @ right[:stop], exactly that range
dot: Callable[[Floats, Floats, int], float] = _dot
# (array[:stop] > limit).sum()
count_above: Callable[[Floats, float, int], int] = _count_above
