"""The decorators for compiled loops."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numba

from betahat.runtime.fingerprints import fingerprint_of

Function = TypeVar("Function", bound=Callable[..., Any])

# The releases whose private interfaces `numba_internals` is tested with. Others run as they come.
_TESTED_NUMBA = ("0.68.",)
USES_INTERNALS = numba.__version__.startswith(_TESTED_NUMBA) and not os.getenv(
    "BETAHAT_STOCK_NUMBA"
)


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(
    *, reorder: bool = False, inline: bool = False, allocates: bool = True, unroll: bool = True
) -> Callable[[Function], Function]: ...
def kernel(
    function: Any = None,
    /,
    *,
    reorder: bool = False,
    inline: bool = False,
    allocates: bool = True,
    unroll: bool = True,
) -> Any:
    """Compile a function on first call, without the GIL, and keep the result on disk.

    `reorder` lets the compiler regroup float arithmetic, which vectorises sums; NaN keeps its
    meaning, and nothing that it writes may be reached through two arguments. `inline` copies it
    into the kernels that call it. One that neither makes nor returns an array may say
    `allocates=False`, which drops the reference counts on every slice. One made of many short loops
    may say `unroll=False`, which halves its machine code and the time to optimise it.
    """

    compile_lazily = partial(
        _jit, reorder=reorder, inline=inline, allocates=allocates, unroll=unroll
    )
    return compile_lazily if function is None else compile_lazily(function)


@overload
def helper(function: Function, /) -> Function: ...
@overload
def helper(*, reorder: bool = False, inline: bool = True) -> Callable[[Function], Function]: ...
def helper(function: Any = None, /, *, reorder: bool = False, inline: bool = True) -> Any:
    """A part of a kernel, which makes no arrays and which Python must never call.

    Having no entry from Python, it compiles several times faster. It is cached with its callers.
    """
    compile_lazily = partial(_jit, reorder=reorder, inline=inline, allocates=False, is_helper=True)
    return compile_lazily if function is None else compile_lazily(function)


def _jit(
    function: Any,
    *,
    reorder: bool,
    inline: bool,
    allocates: bool,
    unroll: bool = True,
    is_helper: bool = False,
) -> Any:
    jit = partial(
        numba.njit,
        function,
        nogil=True,
        error_model="numpy",
        fastmath={"reassoc", "contract"} if reorder else False,
        forceinline=inline,
    )
    if USES_INTERNALS and not numba.config.DISABLE_JIT:
        from betahat.runtime.numba_internals import tuned

        return tuned(jit, allocates=allocates, unroll=unroll, is_helper=is_helper)
    if is_helper:
        return jit()
    # Numba's cache sees edits to the kernel's own file alone, but names its files by the function.
    name = function.__qualname__
    try:
        function.__qualname__ += f"_{fingerprint_of(Path(function.__code__.co_filename)).hex()[:8]}"
        return jit(cache=True)
    except (RuntimeError, OSError):  # No folder is writable, or there is no source.
        return jit()
    finally:
        function.__qualname__ = name
