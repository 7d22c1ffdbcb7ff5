"""The one decorator for compiled loops, and its disk cache."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
from numba.core import caching
from numba.core.runtime import rtsys

from betahat.runtime.progress import announce

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(r"^from betahat\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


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
    meaning. `inline` copies it into the kernels that call it. One that neither makes nor returns an
    array may say `allocates=False`, which drops the reference counts on every slice.
    """

    def compile_lazily(function: Any) -> Any:
        dispatcher = _jit(function, reorder, forceinline=inline, _nrt=allocates)
        if not numba.config.DISABLE_JIT:
            dispatcher._cache = _KernelCache(function)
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
        no_cfunc_wrapper=True,
        **options,
    )


class _KernelCache(caching.NullCache):
    """Numba's cache, keyed on all the source that a kernel can reach, and never fatal.

    Numba's own key covers only the defining file, and ignores bounds checking.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _disk(self) -> Any:
        try:
            disk = caching.FunctionCache(self._function)
        except RuntimeError:  # No folder is writable.
            return caching.NullCache()
        name = disk._impl.filename_base + (".checked" if numba.config.BOUNDSCHECK else "")
        stamp = _fingerprint(Path(self._function.__code__.co_filename))
        disk._cache_file = caching.IndexDataCacheFile(disk.cache_path, name, stamp)
        return disk

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = None
        try:
            compiled = self._disk.load_overload(signature, _LoadingContext(context))
        except Exception:  # A damaged cache file can fail in any way; start it afresh.
            with suppress(OSError):
                self._disk.flush()
        if compiled is None:
            announce("Compiling for this processor. This happens once per model after installing.")
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            self._disk.save_overload(signature, compiled)


class _LoadingContext:
    """Numba's target context, less the import of its whole compiler before every load.

    Compiled code needs only the memory runtime, and the rest is a fifth of a short script's time.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        rtsys.initialize(self._context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


@cache
def _fingerprint(file: Path) -> bytes:
    """A hash of a file and of every betahat module that it imports, at any remove."""
    reached, pending = set(), [file]
    while pending:
        source = pending.pop()
        if source not in reached:
            reached.add(source)
            pending += _imported_files(source)
    return hashlib.sha256(b"".join(_text(source).encode() for source in sorted(reached))).digest()


@cache
def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8")


@cache
def _imported_files(file: Path) -> list[Path]:
    candidates = []
    for module, names in _OWN_IMPORT.findall(_text(file)):
        base = _PACKAGE.joinpath(*module.split("."))
        candidates += [base.with_suffix(".py"), base / "__init__.py"]
        if base.is_dir():
            candidates += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [candidate for candidate in candidates if candidate.is_file()]
