"""Numba compilation with a disk cache that is safe to share and safe to lack."""

import functools
import hashlib
import threading
import types
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.cpu import CPUContext
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.types import Type
from numpy.lib.stride_tricks import as_strided

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# Enough freedom to vectorise sums, and none to assume that NaN and infinity are absent.
_SUMMING = {"reassoc", "contract", "nsz"}
_compiling = threading.Lock()
_njit = functools.partial(numba.njit, nogil=True, error_model="numpy")


def step(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a part of a kernel, whose arithmetic keeps its order."""
    return _inlined(function, fastmath={"contract"})


def summing_step(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a part of a kernel whose sums may be reordered."""
    return _inlined(function, fastmath=_SUMMING)


def slicing_step(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a part of a kernel that returns arrays, which is slower to call than a `step`."""
    return cast(
        Callable[Arguments, Result], _njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    )


def _inlined(
    function: Callable[Arguments, Result], fastmath: set[str]
) -> Callable[Arguments, Result]:
    # `_nrt` is a private option of Numba. Without reference counts a slice costs nothing, but the
    # function must neither allocate nor return an array. Without wrappers it compiles sooner.
    lean = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = _njit(fastmath=fastmath, forceinline=True, **lean)(function)
    return cast(Callable[Arguments, Result], compiled)


def kernel(
    function: Callable[..., Result], formula: types.CodeType | None = None
) -> Callable[..., Result]:
    """Compile a serial function that releases the GIL, on first use for each set of types.

    Numba numbers a function's cache files in order of arrival, so two jobs that compile different
    types at once can load each other's code. Each set of types and processor therefore gets a
    cache name of its own, under which racing jobs write the same thing.

    Given the code of a `formula`, the function calls that wherever it calls its global `formula`,
    which has `ARGUMENTS` arguments.
    """
    versions: dict[tuple[object, ...], Callable[..., Result]] = {}

    @functools.wraps(function)
    def call(*arguments: object) -> Result:
        key = tuple(map(_kind, arguments))
        if key not in versions:
            with _compiling:
                versions[key] = _compile(function, formula, tuple(map(numba.typeof, arguments)))
        return versions[key](*arguments)

    return call


def _kind(argument: object) -> object:
    """What decides an argument's Numba type; quicker to find than the type itself."""
    if type(argument) is np.ndarray:
        return argument.dtype, argument.ndim, argument.flags.num
    if type(argument) is tuple:
        return len(argument), *map(_kind, argument[:1])
    return type(argument)


@functools.cache
def _compile(
    function: Callable[..., Result], formula: types.CodeType | None, signature: tuple[Type, ...]
) -> Callable[..., Result]:
    processor = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features()
    identity = f"{signature}{processor[0]}{processor[1].flatten()}"
    names = function.__globals__
    if formula:
        identity += f"{formula.co_code!r}{formula.co_consts}{formula.co_names}"
        inlined = step(types.FunctionType(formula, {"np": np}))
        names = names | {"formula": inlined, "ARGUMENTS": formula.co_argcount}
    copy = types.FunctionType(function.__code__, names)
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    compiled = _njit(copy, no_cfunc_wrapper=True)
    if not isinstance(compiled, Dispatcher):  # NUMBA_DISABLE_JIT is set, for debugging
        return copy
    try:
        compiled._cache = _QuickCache(copy)  # type: ignore[attr-defined]
        compiled.compile(signature)
        compiled.disable_compile()
    except (RuntimeError, OSError):  # nowhere to write, or no space
        compiled = _njit(signature, no_cfunc_wrapper=True)(copy)
    return cast(Callable[..., Result], compiled)


class _QuickCache(FunctionCache):
    """Numba's cache, less its first step, which imports the whole compiler and SciPy.

    That step costs each process a quarter of a second. Code that is compiled already needs only
    Numba's memory manager, and the compiler still sets itself up if the cache has no such code.
    """

    def load_overload(self, sig: object, target_context: CPUContext) -> object:
        context = target_context.subtarget(refresh=lambda: rtsys.initialize(target_context))
        return super().load_overload(sig, context)


def flat_memory(array: np.ndarray) -> tuple[np.ndarray, int, tuple[int, ...]]:
    """The memory that an array spans, where it starts in there, and its steps, in elements."""
    if not array.flags.aligned:
        array = array.copy()
    size = array.itemsize
    steps = tuple(
        s // size if n > 1 else 0 for s, n in zip(array.strides, array.shape, strict=True)
    )
    if array.flags.c_contiguous:
        flat, start = array.reshape(-1), 0
    else:
        reach = [(n - 1) * step for n, step in zip(array.shape, steps, strict=True)]
        start = -sum(r for r in reach if r < 0)
        lowest = array[tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)]
        flat = as_strided(lowest, (sum(map(abs, reach)) + 1,), (size,))
    flat.flags.writeable = False  # on our own view: one compiled version, and no stray write
    return flat, start, steps
