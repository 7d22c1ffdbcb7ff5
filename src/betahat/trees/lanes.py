"""Eight numbers as one value inside kernels, for the loops that a compiler does not vectorise.

Lanes hold int64 or float64, and take the usual operators, with each other or with one number. A
comparison gives integers, all ones where it holds. LLVM maps them onto whatever vectors the
processor has. Loads and stores are not checked, so their arrays are padded to a multiple of eight.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8


class _Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"lanes({element})")


_INTS, _FLOATS = _Lanes(types.int64), _Lanes(types.float64)
_INT_VECTOR, _FLOAT_VECTOR = (ir.VectorType(t, LANES) for t in (ir.IntType(64), ir.DoubleType()))


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _INT_VECTOR if kind == _INTS else _FLOAT_VECTOR)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), LANES)(picks))


def _spread(context: Any, builder: Any, value: Any, given: Any, wanted: _Lanes) -> Any:
    """Lanes as they are, or one number in every lane."""
    if isinstance(given, _Lanes):
        return value
    empty = context.get_value_type(wanted)(None)
    number = context.cast(builder, value, given, wanted.element)
    return _shuffle(
        builder, builder.insert_element(empty, number, ir.IntType(32)(0)), empty, [0] * 8
    )


def _define(function: Any, on_ints: Any, on_floats: Any, compares: bool = False) -> None:
    """Give a built-in function of two arguments its meaning, as `on_kind(builder, a, b)`."""

    @type_callable(function)
    def _(context: Any) -> Callable[[Any, Any], Any]:
        def result_type(left: Any, right: Any) -> Any:
            if isinstance(left, _Lanes) and (right == left or isinstance(right, types.Number)):
                return _INTS if compares else left
            return None

        return result_type

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = signature.args[0]
        right = _spread(context, builder, arguments[1], signature.args[1], kind)
        result = (on_ints if kind == _INTS else on_floats)(builder, arguments[0], right)
        return builder.sext(result, _INT_VECTOR) if compares else result

    for other in (_Lanes, types.Number):
        lower_builtin(function, _Lanes, other)(lower)


def _compare(symbol: str) -> tuple[Any, Any]:
    return (
        lambda builder, a, b: builder.icmp_signed(symbol, a, b),
        lambda builder, a, b: builder.fcmp_ordered(symbol, a, b),
    )


def _pick(symbol: str) -> list[Any]:
    return [
        lambda builder, a, b, test=test: builder.select(test(builder, a, b), a, b)
        for test in _compare(symbol)
    ]


_Builder = ir.IRBuilder
_define(operator.add, _Builder.add, _Builder.fadd)
_define(operator.sub, _Builder.sub, _Builder.fsub)
_define(operator.mul, _Builder.mul, _Builder.fmul)
_define(operator.truediv, None, _Builder.fdiv)
_define(operator.rshift, _Builder.ashr, None)
_define(operator.and_, _Builder.and_, None)
_define(operator.or_, _Builder.or_, None)
_define(operator.xor, _Builder.xor, None)
_define(operator.ge, *_compare(">="), compares=True)


def _greater(a: Any, b: Any) -> Any: ...
def _lesser(a: Any, b: Any) -> Any: ...


_define(_greater, *_pick(">"))
_define(_lesser, *_pick("<"))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    vector = context.get_value_type(_Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())


@intrinsic
def _load(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def _store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _spread(context, builder, arguments[2], value, _Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, value), generate


def _unary(given: Any, result: Any, build: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def function(typing: Any, value: Any) -> Any:
        return result(given), lambda context, builder, signature, values: build(builder, values[0])

    return function


def _constant(numbers: list[int]) -> Any:
    return intrinsic(lambda typing: (_INTS(), lambda *_: _INT_VECTOR(numbers)))


def _running_sums(builder: Any, sums: Any) -> Any:
    for step in (1, 2, 4):
        earlier = _shuffle(builder, _INT_VECTOR(None), sums, list(range(8 - step, 16 - step)))
        sums = builder.add(sums, earlier)
    return sums


def _count_true(builder: Any, lanes: Any) -> Any:
    bits = builder.bitcast(builder.icmp_signed("<", lanes, _INT_VECTOR(None)), ir.IntType(LANES))
    return builder.zext(builder.ctpop(bits), ir.IntType(64))


def _greatest(builder: Any, lanes: Any) -> Any:
    kind = ir.FunctionType(ir.IntType(64), [_INT_VECTOR])
    reduce = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.smax.v8i64")
    return builder.call(reduce, [lanes])


# load(array, at) and store(array, at, lanes or a number), from a flat position.
load: Any = _load
store: Any = _store
# Lane by lane.
greater: Any = _greater
lesser: Any = _lesser
to_floats = _unary(_INTS, _FLOATS, lambda builder, x: builder.sitofp(x, _FLOAT_VECTOR))
to_bits = _unary(_FLOATS, _INTS, lambda builder, x: builder.bitcast(x, _INT_VECTOR))
# Constants: zeros(), and positions() for 0 to 7.
zeros = _constant([0] * LANES)
positions = _constant(list(range(LANES)))
# Across the lanes of integers.
running_sums = _unary(_INTS, _INTS, _running_sums)
last_in_all = _unary(_INTS, _INTS, lambda builder, x: _shuffle(builder, x, x, [LANES - 1] * LANES))
count_true = _unary(_INTS, types.int64, _count_true)
greatest = _unary(_INTS, types.int64, _greatest)
