"""All that leans on Numba's private interfaces: quicker compiling, and a sound cache on disk.

It is imported only under the releases that it is tested with.
"""

import hashlib
import pickle
import re
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding
from numba.core import (
    base,
    caching,
    codegen,
    compiler,
    postproc,
    serialize,
    targetconfig,
    transforms,
    types,
    untyped_passes,
)
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from betahat.runtime.collector import collector_paused
from betahat.runtime.errors import BetahatError
from betahat.runtime.files import atomic_write
from betahat.runtime.fingerprints import fingerprint_of
from betahat.runtime.progress import announce

_SHARED_PARTS: dict[bool, dict[Any, Any]] = {False: {}, True: {}}
_POST_PROCESS = postproc.PostProcessor.run
_CALL_TYPE = types.functions.BaseFunction.get_call_type
_IMPLEMENTATION = base.BaseContext.get_function
_OPERATOR_TYPES: dict[tuple[Any, ...], Any] = {}
_has_loc = lru_cache(base._has_loc)

# Called with the name of a kernel that Python needs and the cache lacks. It may raise to refuse.
before_compiling: ContextVar[Callable[[str], None] | None] = ContextVar("compiling", default=None)


def tuned(jit: Callable[..., Any], *, allocates: bool, unroll: bool, is_helper: bool) -> Any:
    """The dispatcher that `jit` makes, with our compiler and our cache."""
    dispatcher = jit(
        pipeline_class=_Compiler if unroll else _CompilerWithoutUnrolling,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=is_helper,
        _nrt=allocates,
    )
    if not is_helper and Path(dispatcher.py_func.__code__.co_filename).is_file():
        dispatcher._cache = KernelCache(dispatcher.py_func)
    return dispatcher


class _Compiler(compiler.Compiler):
    """Numba's compiler, made repeatable and spared work that nothing uses."""

    def kernel_code(self) -> Any:
        return _KernelCode

    def compile_extra(self, function: Any) -> Any:
        with _interruptible(), collector_paused(), _shortcuts():
            return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        state, reorder = self.state, bool(self.state.flags.fastmath)
        # Unless told that no arguments overlap, each loop compares its arrays' addresses to choose
        # between a vector and a scalar form. Regrouped, the two round differently.
        state.flags.noalias = reorder
        # Numba compiles parts such as `**` once, with the arithmetic of whoever asks first.
        state.targetctx.cached_internal_func = _SHARED_PARTS[reorder]
        code = _HelperCode if state.flags.no_cpython_wrapper else self.kernel_code()
        state.library = code(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        if not any(step.opname in ("MAKE_FUNCTION", "BUILD_LIST") for step in state.bc):
            # It has no closures or comprehensions to inline.
            needless = untyped_passes.InlineClosureLikes
            pipeline.passes = [step for step in pipeline.passes if step[0] is not needless]
        return [pipeline]


class _CompilerWithoutUnrolling(_Compiler):
    def kernel_code(self) -> Any:
        return _CodeWithoutUnrolling


class _KernelCode(codegen.JITCodeLibrary):
    """The entry from Python, which unpacks each array of each tuple, is left unoptimised."""

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)


class _CodeWithoutUnrolling(_KernelCode):
    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        builder = binding.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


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


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C would be lost where it lands in one of LLVM's calls back to Python."""
    usual, thread, lost = sys.unraisablehook, threading.get_ident(), []

    def keep(report: Any) -> None:
        if report.exc_type is KeyboardInterrupt and threading.get_ident() == thread:
            lost.append(report.exc_type)
        else:
            usual(report)

    sys.unraisablehook = keep
    try:
        yield
    finally:
        sys.unraisablehook = usual
        if lost:
            raise KeyboardInterrupt


@contextmanager
def _shortcuts() -> Iterator[None]:
    """Quicker versions of Numba's own steps, with the same results, while we hold its lock."""
    replacements = {
        (postproc.PostProcessor, "run"): _post_process,
        (types.functions.BaseFunction, "get_call_type"): _call_type,
        (base.BaseContext, "get_function"): _implementation,
        (base, "_has_loc"): _has_loc,
    }
    replaced = {place: getattr(*place) for place in replacements}
    try:
        for place, replacement in replacements.items():
            setattr(*place, replacement)
        yield
    finally:
        for place, original in replaced.items():
            setattr(*place, original)


def _post_process(self: Any, emit_dels: bool = False, extend_lifetimes: bool = False) -> None:
    """After most passes, Numba works out which variables are live, which only generators need."""
    code = self.func_ir
    if emit_dels or code.is_generator:
        _POST_PROCESS(self, emit_dels, extend_lifetimes)
    else:
        code.blocks = transforms.canonicalize_cfg(code.blocks)
        code.variable_lifetime, code.generator_info = postproc.VariableLifetime(code.blocks), None


def _call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """Numba tries every rule for an operator again at each use, three times over."""
    operator, use = function.typing_key, (function, *arguments)
    if keywords or getattr(operator, "__module__", None) != "_operator":
        return _CALL_TYPE(function, context, arguments, keywords)
    if (signature := _OPERATOR_TYPES.get(use)) is None:
        signature = _CALL_TYPE(function, context, arguments, keywords)
        # If not, it is a compiled function, which depends on the caller's options.
        if signature is not None and function.get_impl_key(signature) is operator:
            _OPERATOR_TYPES[use] = signature
    return signature


def _implementation(context: Any, function: Any, signature: Any, _firstcall: bool = True) -> Any:
    """At each use of an array, Numba searches at length for a way to convert it to an array."""
    if function == "__array__" and type(signature.args[0]) is types.Array:
        raise NotImplementedError
    return _IMPLEMENTATION(context, function, signature, _firstcall)


class KernelCache(caching.NullCache):
    """One file for each signature of a kernel. A file that cannot be used is compiled again.

    Numba's own cache sees edits to the defining file alone, ignores bounds checking, and keeps an
    index that two processes compiling at once can leave pointing at the wrong code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source, self._name = Path(function.__code__.co_filename), function.__qualname__

    def load_overload(self, signature: Any, context: Any) -> Any:
        entry = self._entry(signature)
        # A missing or damaged file can fail in any way.
        with suppress(Exception):
            if content := entry.read():
                # Numba would import its whole compiler here, a fifth of a short script's time.
                rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *pickle.loads(content))
        announce("Compiling for this processor. This happens once per model after installing.")
        is_outermost = targetconfig.ConfigStack.top_or_none() is None
        if is_outermost and (notify := before_compiling.get()):
            notify(entry.name)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # The last part serves callees that use Python objects. None do, and it is slow to load.
        *parts, _environments = compiled._reduce()
        self._entry(signature).write(serialize.dumps((*parts, ())))

    def _entry(self, signature: Any) -> "CacheEntry":
        return CacheEntry(self._source, self._name, signature, fingerprint_of(self._source))


class CacheEntry:
    """A file of the cache, for this processor. It counts only if it begins with `fingerprint`."""

    def __init__(self, source: Path, label: str, key: object, fingerprint: bytes) -> None:
        processor = cpu_target.target_context.codegen().magic_tuple()
        variant = repr((key, processor, sys.implementation.cache_tag, numba.config.BOUNDSCHECK))
        digest = hashlib.sha256(variant.encode()).hexdigest()[:16]
        self.name = re.sub(r"[<>]", "", f"{source.stem}.{label}.{digest}.nbc")
        self._source, self._fingerprint = source, fingerprint

    def read(self) -> bytes | None:
        for folder in cache_folders(self._source)[0]:
            with suppress(OSError):
                if (content := (folder / self.name).read_bytes()).startswith(self._fingerprint):
                    return content.removeprefix(self._fingerprint)
        return None

    def write(self, content: bytes) -> None:
        if folder := cache_folders(self._source)[1]:
            # The disk may be full. On Windows, another process may have the old file open.
            with suppress(BetahatError), atomic_write(folder / self.name) as stream:
                stream.write(self._fingerprint + content)


@cache
def cache_folders(source: Path) -> tuple[list[Path], Path | None]:
    """Where to read the code of a source file, and where to write it, if anywhere.

    They are Numba's folders, up to the first writable one. Numba would not read the others, so an
    image's cache would be of no use to any user but the one who built it.
    """
    locators = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    folders = []
    for locator in [caching.UserProvidedCacheLocator] * bool(numba.config.CACHE_DIR) + locators:
        # It asks for a function only to note its line.
        folders.append(Path(locator(tuned, str(source)).get_cache_path()))
        with suppress(OSError):
            folders[-1].mkdir(parents=True, exist_ok=True)
            # Not by `tempfile`, which on Windows tries again and again where it is refused.
            (probe := folders[-1] / f".betahat-{secrets.token_hex(6)}.part").touch()
            probe.unlink()
            return folders, folders[-1]
    return folders, None
