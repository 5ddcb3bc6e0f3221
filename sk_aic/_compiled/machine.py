"""All that reaches below Numba's public decorators. docs/performance.md measures each part.

Kernels are written for NumPy arrays and named tuples. This file makes them quick to compile:

- `bare` swaps arrays for pointers, and tuples for one pointer, so that a call passes a few values
  and not hundreds. An index is not checked, and a negative one does not count from the end.
- `StepCompiler` leaves a step unoptimised until it is linked into its entry point. Numba would
  optimise it, and generate its machine code, once for every level of calls above it.

And quick to run: rows are 10 to 100 numbers long, and a loop that the compiler vectorises spends
most of that in its checks and its remainder. The vector operations work on whole, padded vectors.
The matrix products work on tiles that stay in registers, where BLAS would copy its operands first.
"""

import operator
from collections.abc import Callable
from itertools import product
from types import SimpleNamespace
from typing import Any, TypeVar

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, compiler
from numba.core.typing.templates import AttributeTemplate

from sk_aic._compiled.memory import LANES, TILE
from sk_aic._types import Floats

Value = TypeVar("Value")

_intrinsic: Any = extending.intrinsic  # its annotations describe the generator, not the call
_INDEX, _INT = ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSED = ("contract",)

# Nothing calls a kernel from C, or needs to count references to what it is given.
LEAN_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "_nrt": False}


class _StepLibrary(codegen.JITCodeLibrary):
    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class StepCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _StepLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


class _BareArray(types.Type):
    """A pointer to contiguous items, then the shape."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"bare({dtype}, {ndim})")


class _BareTuple(types.Type):
    """A pointer to the fields, which lie on the stack of the entry point."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(name)


@extending.register_model(_BareArray)
def _array_model(models: Any, array: _BareArray) -> Any:
    parts = [models[array.dtype].get_data_type().as_pointer(), *[_INDEX] * array.ndim]
    return extending.models.PrimitiveModel(models, array, ir.LiteralStructType(parts))


@extending.register_model(_BareTuple)
def _tuple_model(models: Any, fields: _BareTuple) -> Any:
    parts = ir.LiteralStructType([models[kind].get_value_type() for kind in fields.fields.values()])
    return extending.models.PrimitiveModel(models, fields, parts.as_pointer())


def _is_named_tuple(kind: Any) -> bool:
    return isinstance(kind, types.BaseNamedTuple)


def _bare_type(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        assert kind.layout == "C", "A kernel takes contiguous arrays only."
        return _BareArray(kind.dtype, kind.ndim)
    if _is_named_tuple(kind):
        name = f"{kind.instance_class.__module__}.{kind.instance_class.__name__}"
        return _BareTuple(name, dict(zip(kind.fields, map(_bare_type, kind), strict=True)))
    return kind


def _bare_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        parts = [array.data, *cgutils.unpack_tuple(builder, array.shape)]
        return cgutils.make_anonymous_struct(builder, parts)
    if _is_named_tuple(kind):
        fields = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        parts = [_bare_value(context, builder, *field) for field in fields]
        return cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, parts))
    return value


@_intrinsic
def _bare(_: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _bare_value(context, builder, kind, values[0])

    return _bare_type(kind)(kind), generate


@extending.type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    def item(array: Any, index: Any) -> Any:
        if not isinstance(array, _BareArray):
            return None
        n_indices = len(index) if isinstance(index, types.BaseTuple) else 1
        left = array.ndim - (0 if isinstance(index, types.SliceType) else n_indices)
        return _BareArray(array.dtype, left) if left else array.dtype

    return item


@extending.type_callable(operator.setitem)
def _type_setitem(_: Any) -> Any:
    return lambda array, index, value: types.none if isinstance(array, _BareArray) else None


@extending.type_callable(len)
def _type_len(_: Any) -> Any:
    return lambda array: types.intp if isinstance(array, _BareArray) else None


@extending.infer_getattr
class _ArrayAttributes(AttributeTemplate):
    key = _BareArray

    def resolve_shape(self, array: _BareArray) -> Any:
        return types.UniTuple(types.intp, array.ndim)


@extending.infer_getattr
class _TupleAttributes(AttributeTemplate):
    key = _BareTuple

    def generic_resolve(self, fields: _BareTuple, name: str) -> Any:  # type: ignore[override]
        return fields.fields.get(name)


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, list[Any]]:
    """Where `array[index]` starts, and its shape. A slice runs from its start to the end."""
    kind, index = signature.args[1], values[1]
    data, *shape = cgutils.unpack_tuple(builder, values[0], signature.args[0].ndim + 1)
    if isinstance(kind, types.SliceType):
        indices = [builder.extract_value(index, 0)]
        left = [builder.sub(shape[0], indices[0]), *shape[1:]]
    else:
        is_tuple = isinstance(kind, types.BaseTuple)
        parts = cgutils.unpack_tuple(builder, index) if is_tuple else [index]
        kinds = zip(parts, kind if is_tuple else [kind], strict=True)
        indices = [context.cast(builder, *part, types.intp) for part in kinds]
        left = shape[len(indices) :]
    offset = indices[0]
    for axis in range(1, len(shape)):
        offset = builder.mul(offset, shape[axis])
        offset = builder.add(offset, indices[axis]) if axis < len(indices) else offset
    return builder.gep(data, [offset], inbounds=True), left


@extending.lower_builtin(operator.getitem, _BareArray, types.Any)
def _getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start, shape = _locate(context, builder, signature, values)
    if shape:
        return cgutils.make_anonymous_struct(builder, [start, *shape])
    return context.unpack_value(builder, signature.return_type, start)


@extending.lower_builtin(operator.setitem, _BareArray, types.Any, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    dtype, (start, _) = signature.args[0].dtype, _locate(context, builder, signature, values)
    item = context.cast(builder, values[2], signature.args[2], dtype)
    context.pack_value(builder, dtype, item, start)
    return context.get_dummy_value()


@extending.lower_builtin(len, _BareArray)
def _len(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_value(values[0], 1)


@extending.lower_getattr(_BareArray, "shape")
def _shape(context: Any, builder: Any, array: _BareArray, value: Any) -> Any:
    return cgutils.pack_array(builder, cgutils.unpack_tuple(builder, value, array.ndim + 1)[1:])


@extending.lower_getattr_generic(_BareTuple)
def _field(context: Any, builder: Any, fields: _BareTuple, value: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, value, 0, list(fields.fields).index(name)))


def _splat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, lanes)(None))


def _vector_at(builder: Any, array: Any, index: Any) -> Any:
    start = builder.gep(builder.extract_value(array, 0), [index])
    return builder.bitcast(start, _VECTOR.as_pointer())


def _load(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(_vector_at(builder, array, index), align=8)


def _vector_loop(builder: Any, start: Any, stop: Any) -> Any:
    first = builder.and_(start, _INDEX(-LANES))
    return cgutils.for_range_slice(builder, first, stop, _INDEX(LANES))


@_intrinsic
def _add_scaled(_: Any, target: Any, factor: Any, source: Any, start: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        factors = _splat(builder, values[1])
        with _vector_loop(builder, values[3], values[4]) as (index, _):
            product = builder.fmul(factors, _load(builder, values[2], index), flags=_FUSED)
            total = builder.fadd(_load(builder, values[0], index), product, flags=_FUSED)
            builder.store(total, _vector_at(builder, values[0], index), align=8)

    return types.void(target, types.float64, source, types.int64, types.int64), generate


@_intrinsic
def _set_scaled(_: Any, target: Any, factor: Any, source: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        factors = _splat(builder, values[1])
        with _vector_loop(builder, _INDEX(0), values[3]) as (index, _):
            product = builder.fmul(factors, _load(builder, values[2], index))
            builder.store(product, _vector_at(builder, values[0], index), align=8)

    return types.void(target, types.float64, source, types.int64), generate


def _masked_sum(builder: Any, stop: Any, add_vector: Callable[[Any, Any], Any]) -> Any:
    """Sum the first `stop` lanes; `add_vector(sums, index)` adds the next vector to the sums."""
    sums = cgutils.alloca_once_value(builder, _VECTOR(None))
    lanes = ir.VectorType(_INDEX, LANES)(list(range(LANES)))
    with _vector_loop(builder, _INDEX(0), stop) as (index, _):
        inside = builder.icmp_signed("<", lanes, _splat(builder, builder.sub(stop, index)))
        before = builder.load(sums)
        builder.store(builder.select(inside, add_vector(before, index), before), sums)
    return _sum_lanes(builder, builder.load(sums))


def _sum_lanes(builder: Any, total: Any) -> Any:
    lanes = total.type.count
    for distance in (4, 2, 1)[lanes < 8 :]:
        partners = ir.VectorType(_INT, lanes)([i ^ distance for i in range(lanes)])
        total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
    return builder.extract_element(total, _INT(0))


@_intrinsic
def _dot(_: Any, left: Any, right: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def add_vector(sums: Any, index: Any) -> Any:
            a, b = (_load(builder, array, index) for array in values[:2])
            return builder.fadd(sums, builder.fmul(a, b, flags=_FUSED), flags=_FUSED)

        return _masked_sum(builder, values[2], add_vector)

    return types.float64(left, right, types.int64), generate


@_intrinsic
def _count_above(_: Any, array: Any, limit: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def add_vector(sums: Any, index: Any) -> Any:
            entries, limits = _load(builder, values[0], index), _splat(builder, values[1])
            above = builder.fcmp_ordered(">", entries, limits)
            return builder.fadd(sums, builder.uitofp(above, _VECTOR))

        return builder.fptosi(_masked_sum(builder, values[2], add_vector), _INDEX)

    return types.int64(array, types.float64, types.int64), generate


def _register_type(kind: Any) -> Any:
    """Of 256 bits. Twelve sums and their operands then fit the registers of most processors."""
    is_double = kind.dtype == types.float64
    return ir.VectorType(ir.DoubleType(), 4) if is_double else ir.VectorType(ir.FloatType(), 8)


def _entry(builder: Any, matrix: Any, row: Any, down: int, column: Any, kind: Any = None) -> Any:
    """The address of `matrix[row + down, column]`, as that of a vector if `kind` is one."""
    data, _, length = cgutils.unpack_tuple(builder, matrix, 3)
    start = builder.gep(data, [builder.mul(builder.add(row, _INDEX(down)), length)])
    address = builder.gep(start, [column])
    return address if kind is None else builder.bitcast(address, kind.as_pointer())


def _sum_products(builder: Any, vector: Any, stop: Any, step: int, operands: Any) -> list[Any]:
    """For all pairs of the TILE and the 3 vectors that `operands(index)` gives, their sums."""
    sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(3 * TILE)]
    with cgutils.for_range_slice(builder, _INDEX(0), stop, _INDEX(step)) as (index, _):
        for total, pair in zip(sums, product(*operands(index)), strict=True):
            term = builder.fmul(*pair, flags=_FUSED)
            builder.store(builder.fadd(builder.load(total), term, flags=_FUSED), total)
    return [builder.load(total) for total in sums]


@_intrinsic
def _multiply_tile(_: Any, target: Any, left: Any, right: Any, first: Any, n_inner: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        (out, a, b, row, inner), vector = values, _register_type(right)
        length, step = builder.extract_value(b, 2), _INDEX(3 * vector.count)
        with cgutils.for_range_slice(builder, _INDEX(0), length, step) as (start, _):
            columns = [builder.add(start, _INDEX(j * vector.count)) for j in range(3)]

            def operands(k: Any) -> tuple[list[Any], list[Any]]:
                factors = [builder.load(_entry(builder, a, row, i, k)) for i in range(TILE)]
                rights = [
                    builder.load(_entry(builder, b, k, 0, j, vector), align=4) for j in columns
                ]
                return [_splat(builder, factor, vector.count) for factor in factors], rights

            sums = _sum_products(builder, vector, inner, 1, operands)
            for total, (i, j) in zip(sums, product(range(TILE), columns), strict=True):
                builder.store(total, _entry(builder, out, row, i, j, vector), align=4)

    return types.void(target, left, right, types.int64, types.int64), generate


@_intrinsic
def _cross_tile(_: Any, target: Any, source: Any, first_row: Any, first_column: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        (out, a, row, column), vector = values, _register_type(source)

        def operands(k: Any) -> list[list[Any]]:
            return [
                [
                    builder.load(_entry(builder, a, first, i, k, vector), align=4)
                    for i in range(count)
                ]
                for first, count in ((row, TILE), (column, 3))
            ]

        sums = _sum_products(builder, vector, builder.extract_value(a, 2), vector.count, operands)
        for total, (i, j) in zip(sums, product(range(TILE), range(3)), strict=True):
            address = _entry(builder, out, row, i, builder.add(column, _INDEX(j)))
            added = context.cast(builder, _sum_lanes(builder, total), source.dtype, types.float64)
            builder.store(builder.fadd(builder.load(address), added), address)

    return types.void(target, source, types.int64, types.int64), generate


# What an entry point does to each of its arguments.
bare: Callable[[Value], Value] = _bare
# target[start:stop] += factor * source[start:stop], widened on both sides to whole vectors
add_scaled: Callable[[Floats, float, Floats, int, int], None] = _add_scaled
# target[:stop] = factor * source[:stop], widened to whole vectors
set_scaled: Callable[[Floats, float, Floats, int], None] = _set_scaled
# left[:stop] @ right[:stop], exactly that range
dot: Callable[[Floats, Floats, int], float] = _dot
# (array[:stop] > limit).sum()
count_above: Callable[[Floats, float, int], int] = _count_above
# For TILE rows from `first` on: target = left[:, :n_inner] @ right[:n_inner], in either precision
multiply_tile: Callable[[Any, Any, Any, int, int], None] = _multiply_tile
# For TILE rows by 3 columns from the given ones on: target += source @ source.T
cross_tile: Callable[[Floats, Any, int, int], None] = _cross_tile
