"""The decorators for compiled loops."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

import numba
from numba.core import compiler

from betahat.runtime.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(
    *, reorder: bool = False, inline: bool = False, allocates: bool = True
) -> Callable[[Function], Function]: ...
def kernel(
    function: Any = None, /, *, reorder: bool = False, inline: bool = False, allocates: bool = True
) -> Any:
    """Compile a function on first call, without the GIL, and keep the result on disk.

    `reorder` lets the compiler regroup float arithmetic, which vectorises sums; NaN keeps its
    meaning, and nothing that it writes may be reached through two arguments. `inline` copies it
    into the kernels that call it. One that neither makes nor returns an array may say
    `allocates=False`, which drops the reference counts on every slice.
    """

    def compile_lazily(function: Any) -> Any:
        dispatcher = _jit(function, reorder, forceinline=inline, _nrt=allocates)
        if not numba.config.DISABLE_JIT:
            dispatcher._cache = KernelCache(function)
        return dispatcher

    return compile_lazily if function is None else compile_lazily(function)


@overload
def helper(function: Function, /) -> Function: ...
@overload
def helper(
    *, reorder: bool = False, inline: bool = True, spliced: bool = False
) -> Callable[[Function], Function]: ...
def helper(
    function: Any = None, /, *, reorder: bool = False, inline: bool = True, spliced: bool = False
) -> Any:
    """A part of a kernel, which makes no arrays and which Python must never call.

    Having no entry from Python, it compiles several times faster. It is cached with its callers.
    `spliced` suits a large helper with one caller: it is compiled only as a part of that caller.
    """
    compile_lazily = partial(
        _jit,
        reorder=reorder,
        forceinline=inline,
        inline="always" if spliced else "never",
        _nrt=False,
        no_cpython_wrapper=True,
    )
    return compile_lazily if function is None else compile_lazily(function)


def _jit(function: Any, reorder: bool, **options: bool | str) -> Any:
    return numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath={"reassoc", "contract"} if reorder else False,
        pipeline_class=_SeparateArguments if reorder else compiler.Compiler,
        no_cfunc_wrapper=True,
        **options,
    )


class _SeparateArguments(compiler.Compiler):
    """Numba's compiler, told that no argument overlaps another.

    Otherwise each loop compares its arrays' addresses to choose between a vector and a scalar form.
    Regrouped, the two round differently, so results would depend on where the arrays happen to lie.
    """

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()
