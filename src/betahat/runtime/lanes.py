"""Short vectors for kernels: a value that holds several numbers, and stays in registers.

The compiler vectorises one loop at a time, so it cannot keep a tile of a matrix product in
registers and then test or transform it there. With these it can. Arithmetic and comparisons work
lane by lane, and a plain number stands for itself in every lane. LLVM splits a vector into
whatever the processor has, so nothing here is tied to an instruction set.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# As Numba chooses them, so that the width of a vector follows the key of the disk cache.
_HOST_FEATURES = binding.get_host_cpu_features().flatten() if config.ENABLE_AVX else ""
_FEATURES = _HOST_FEATURES if config.CPU_FEATURES is None else config.CPU_FEATURES
# Four vectors take half of the registers.
_BYTES = 256 if "+avx512f" in _FEATURES else 64
# The number of lanes for float64, and for float32.
DOUBLES, SINGLES = _BYTES // 8, _BYTES // 4


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _lanes_of(dtype: Any) -> Lanes:
    return Lanes(dtype, 8 * _BYTES // dtype.bitwidth)


def _among(*kinds: Any) -> Any:
    """The lanes that an operation works in. A comparison beside numbers takes their type."""
    lanes = [kind for kind in kinds if isinstance(kind, Lanes)]
    chosen = min(lanes, key=lambda kind: kind.dtype == types.boolean, default=None)
    masks = chosen is not None and chosen.dtype == types.boolean and len(lanes) < len(kinds)
    return Lanes(types.int64, lanes[0].count) if masks else chosen


def spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """A number in every lane. Beside integers, a comparison is all ones where it holds."""
    if isinstance(kind, Lanes):
        return value if kind == lanes else builder.sext(value, context.get_value_type(lanes))
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    number = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(blank, number, cgutils.int32_t(0))
    zeros = ir.Constant(ir.VectorType(cgutils.int32_t, lanes.count), None)
    return builder.shuffle_vector(first, blank, zeros)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    lanes = _among(*kinds)
    return [spread(context, builder, *pair, lanes) for pair in zip(values, kinds, strict=True)]


def _define(operation: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(operation)
    def _(context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            lanes = _among(left, right)
            return Lanes(types.boolean, lanes.count) if compares and lanes is not None else lanes

        return result

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values))

    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(operation, *kinds)(generate)


def _compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    whole = isinstance(a.type.element, ir.IntType)
    return (builder.icmp_signed if whole else builder.fcmp_ordered)(symbol, a, b)


def _pick(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    return builder.select(_compare(builder, symbol, a, b), a, b)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        if isinstance(a.type.element, ir.IntType):
            return getattr(builder, name)(a, b)
        # "contract" lets a product and a sum become one instruction.
        return getattr(builder, f"f{name}")(a, b, flags=["contract"])

    return emit


def greater(a: Any, b: Any) -> Any:
    """In each lane, the greater of the two."""


def lesser(a: Any, b: Any) -> Any:
    """In each lane, the lesser of the two."""


_define(operator.add, _arithmetic("add"))
_define(operator.sub, _arithmetic("sub"))
_define(operator.mul, _arithmetic("mul"))
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.rshift, ir.IRBuilder.ashr)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.or_, ir.IRBuilder.or_)
_define(operator.xor, ir.IRBuilder.xor)
_define(operator.gt, lambda builder, a, b: _compare(builder, ">", a, b), compares=True)
_define(operator.ge, lambda builder, a, b: _compare(builder, ">=", a, b), compares=True)
_define(operator.lt, lambda builder, a, b: _compare(builder, "<", a, b), compares=True)
_define(greater, lambda builder, a, b: _pick(builder, ">", a, b))
_define(lesser, lambda builder, a, b: _pick(builder, "<", a, b))


def address(context: Any, builder: Any, kinds: Any, values: Any, lanes: Lanes) -> Any:
    """Where `array[index]` is, as a pointer to lanes. Bounds checks cover the last lane too."""
    kind, index_kind = kinds[:2]
    array, vector = (
        context.make_array(kind)(context, builder, values[0]),
        context.get_value_type(lanes),
    )
    parts = [(values[1], index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), index_kind, strict=True))
    index = [context.cast(builder, *part, types.intp) for part in parts]
    checked = bool(context.enable_boundscheck)
    if checked:
        items = context.get_abi_sizeof(vector) // context.get_abi_sizeof(array.data.type.pointee)
        last = [*index[:-1], builder.add(index[-1], cgutils.intp_t(items - 1))]
        cgutils.get_item_pointer(context, builder, kind, array, last, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index, boundscheck=checked)
    return builder.bitcast(pointer, vector.as_pointer())


def load_and_store(lanes_of: Callable[[Any], Lanes]) -> tuple[Any, Any]:
    """Access to a C-ordered array from `array[index]` on, along its last axis."""

    @intrinsic
    def load(context: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lanes = signature.return_type
            return builder.load(address(context, builder, signature.args, values, lanes), align=1)

        return (lanes_of(array.dtype)(array, index), generate) if array.layout == "C" else None

    @intrinsic
    def store(context: Any, array: Any, index: Any, value: Any) -> Any:
        lanes = lanes_of(array.dtype)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            pointer = address(context, builder, signature.args, values, lanes)
            builder.store(spread(context, builder, values[2], value, lanes), pointer, align=1)

        fits = array.layout == "C" and array.mutable and _among(value) in (lanes, None)
        return (types.none(array, index, value), generate) if fits else None

    return load, store


load, store = load_and_store(_lanes_of)


@intrinsic
def filled(context: Any, number: Any) -> Any:
    """A float32 or float64 in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return spread(context, builder, values[0], number, signature.return_type)

    return _lanes_of(number)(number), generate


@intrinsic
def lane(context: Any, lanes: Any, position: Any) -> Any:
    """The number in one lane."""
    return lanes.dtype(lanes, position), lambda _, builder, __, v: builder.extract_element(*v)


@intrinsic
def where(context: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """As NumPy's."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *_operands(context, builder, signature.args[1:], values[1:])
        )

    return _among(chosen, otherwise)(condition, chosen, otherwise), generate


@intrinsic
def false_bits(context: Any, condition: Any) -> Any:
    """A uint64 with a bit set for each lane where a comparison fails, as it does for NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.not_(builder.bitcast(values[0], ir.IntType(condition.count)))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(condition), generate


@intrinsic
def largest(context: Any, lanes: Any) -> Any:
    """The largest of the lanes, none of which may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, count = values[0], lanes.count
        while count > 1:
            count //= 2
            positions = ir.VectorType(cgutils.int32_t, count)
            low, high = (
                builder.shuffle_vector(vector, vector, positions(list(range(at, at + count))))
                for at in (0, count)
            )
            vector = _pick(builder, ">", low, high)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return lanes.dtype(lanes), generate


@intrinsic
def shifted_bits(context: Any, floats: Any, places: Any) -> Any:
    """The float64, or lanes of them, whose bits are those of `floats` moved up by some places."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shift = context.cast(builder, values[1], places, types.int64)
        if isinstance(floats, Lanes):
            shift = spread(context, builder, shift, types.int64, Lanes(types.int64, floats.count))
        moved = builder.shl(builder.bitcast(values[0], shift.type), shift)
        return builder.bitcast(moved, values[0].type)

    return floats(floats, places), generate
