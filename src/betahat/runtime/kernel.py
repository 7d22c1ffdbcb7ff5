"""The decorators for compiled loops."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar, overload

import numba
from numba.core import codegen, compiler

from betahat.runtime.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED_PARTS: dict[bool, dict[Any, Any]] = {False: {}, True: {}}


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
def helper(*, reorder: bool = False, inline: bool = True) -> Callable[[Function], Function]: ...
def helper(function: Any = None, /, *, reorder: bool = False, inline: bool = True) -> Any:
    """A part of a kernel, which makes no arrays and which Python must never call.

    Having no entry from Python, it compiles several times faster. It is cached with its callers.
    """
    compile_lazily = partial(
        _jit,
        reorder=reorder,
        forceinline=inline,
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
        pipeline_class=_Compiler,
        no_cfunc_wrapper=True,
        **options,
    )


class _Compiler(compiler.Compiler):
    """Numba's compiler, made repeatable and spared work that nothing uses."""

    def define_pipelines(self) -> Any:
        state, reorder = self.state, bool(self.state.flags.fastmath)
        # Unless told that no arguments overlap, each loop compares its arrays' addresses to choose
        # between a vector and a scalar form. Regrouped, the two round differently.
        state.flags.noalias = reorder
        # Numba compiles parts such as `**` once, with the arithmetic of whoever asks first.
        state.targetctx.cached_internal_func = _SHARED_PARTS[reorder]
        if state.flags.no_cpython_wrapper:
            state.library = _HelperCode(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


class _HelperCode(codegen.JITCodeLibrary):
    """A helper is optimised, and becomes machine code, only as a part of the kernels that call it.

    Numba would do both for each helper alone, and again at each level of calls.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0
