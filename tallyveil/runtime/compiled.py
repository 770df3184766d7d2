"""Compile a function with numba, and keep the machine code between runs."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from importlib.metadata import version
from inspect import getfile
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import compiler, compiler_machinery, lowering, typed_passes

from tallyveil.runtime.caches import private_cache

Function = TypeVar("Function", bound=Callable[..., Any])
OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
INNER = OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


class _CompactLower(lowering.Lower):  # type: ignore[misc]
    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.function.attributes.add("optsize")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _CompactLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "compact_lowering", _CompactLower


class _CompactCompiler(compiler.Compiler):  # type: ignore[misc]
    """Marks a function for LLVM to keep small. numba has no such option for a single function."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        plain = typed_passes.NativeLowering
        pipeline.passes = [(_CompactLowering if step is plain else step, name) for step, name in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


def compiled(function: Function, **options: Any) -> Function:
    """Compile on the first call. The cache is where numba puts it, else in the workspace, else there is none.

    Keep comprehensions and `:=` out of these functions: numba 0.68 miscompiles or refuses some of them.

    numba notices a change only in a function's own file, and fails on a cache that names a class that is gone. It files
    a cache under the function's qualified name, so that name gets a digest of the folder, where its callees must lie.
    """
    function.__qualname__ += f"_{_digest(Path(getfile(function)).parent)}"
    jit = partial(numba.njit, function, **OPTIONS, **options)
    # numba raises RuntimeError if it can write to none of NUMBA_CACHE_DIR, the package and the user's home.
    with suppress(RuntimeError):
        return cast(Function, jit(cache=True))
    if folder := private_cache(f"numba-{version('tallyveil')}"):
        numba.config.CACHE_DIR = folder
        with suppress(RuntimeError):
            return cast(Function, jit(cache=True))
    return cast(Function, jit())


def compact(function: Function) -> Function:
    """As `compiled`, for loops of a few turns. Unrolled and vectorised, they are slower to run and to compile."""
    return compiled(function, pipeline_class=_CompactCompiler)


def inner(function: Function) -> Function:
    """For a function that only compiled ones call, and that makes no array. It is cached as part of its callers.

    It has no entry from Python and counts no references, which makes it quicker to compile and to call. numba has no
    public option for the latter, and without `_nrt` a release with households takes two thirds longer.
    """
    return cast(Function, numba.njit(function, **INNER))


def inlined(function: Function) -> Function:
    """As `inner` and `compact`, and compiled into each caller, as its many arrays take longer to pass than to use."""
    return cast(Function, numba.njit(function, **INNER, forceinline=True, pipeline_class=_CompactCompiler))


def is_kept(kernel: Any) -> bool:
    """Whether a compiled function has a cache."""
    return kernel.stats.cache_path is not None


def is_cached(kernel: Any) -> bool:
    """Whether a compiled function has been cached since its file last changed."""
    source = Path(getfile(kernel.py_func))
    indexes = (
        Path(kernel.stats.cache_path).glob(f"{source.stem}.{kernel.py_func.__qualname__}-*.nbi")
        if is_kept(kernel)
        else ()
    )
    return any(index.stat().st_mtime >= source.stat().st_mtime for index in indexes)


@cache
def _digest(folder: Path) -> str:
    return sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).hexdigest()[:8]
