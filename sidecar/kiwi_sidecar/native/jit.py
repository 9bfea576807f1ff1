"""Compiles row loops with numba, and lets them call RocksDB with the GIL released.

Compiled code may use code and constants only from its own file, `native`, `formats` and
`kiwi_model.topology.hashing`. The cache is keyed by the content of exactly those.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import caching, config
from numba.extending import intrinsic, overload, register_jitable

from kiwi_model.topology import hashing

# A `const char*` or a byte array in compiled code; `bytes` when Python calls the same function.
Bytes = Any
Function = TypeVar("Function", bound=Callable[..., Any])


@functools.cache
def _cache_name(source: str) -> str:
    package = Path(__file__).parent.parent
    shared = [*package.glob("native/**/*.py"), *package.glob("formats/*.py")]
    digest = hashlib.sha256(numba.__version__.encode())
    for path in (Path(source), Path(hashing.__file__), *sorted(shared)):
        digest.update(path.read_bytes())
    return f"compiled-{digest.hexdigest()[:16]}"


class InPackage(caching.InTreeCacheLocator):
    """numba's own key ignores a change to a callee in another file, and would run stale code."""

    def get_cache_path(self) -> str:
        return str(Path(self._cache_path, _cache_name(self._py_file)))


class Precompiled(InPackage):
    """The cache of a read-only image."""

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Self | None:
        locator = cls(py_func, py_file)
        indexes = Path(locator.get_cache_path()).glob(f"*.{py_func.__qualname__}-*.nbi")
        return locator if any(indexes) else None


class InUserCache(caching.UserWideCacheLocator):
    def get_cache_path(self) -> str:
        return str(Path(self._cache_path, _cache_name(self._py_file)))


vars(config).update(
    CACHE_LOCATOR_CLASSES=",".join(
        f"{__name__}.{locator.__name__}" for locator in (InPackage, Precompiled, InUserCache)
    ),
    # An image is built on one processor and runs on another. RocksDB does the heavy work anyway.
    CPU_NAME="generic",
    CPU_FEATURES="",
)


def compiled(function: Function) -> Function:
    """A loop that Python calls, always with the same argument types."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def per_row(function: Function) -> Function:
    """Like `compiled`, but it cannot allocate. It then counts no references to its arrays, which
    threads that share them would wait for on every row."""
    options: Any = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


def shared(function: Function) -> Function:
    """Plain Python to Python, and compiled into any loop that calls it. It cannot allocate."""
    return register_jitable(_nrt=False, error_model="numpy")(function)


def compiled_as(plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    """Makes compiled loops call the decorated function wherever they name `plain`."""

    def register(fast: Callable[..., Any]) -> None:
        options: Any = {"_nrt": False}
        overload(plain, strict=False, jit_options=options)(lambda *_: fast)

    return register


def callback(argument_count: int, function: Callable[..., Any]) -> Any:
    """A C function that RocksDB can call. Keep it alive, and pass its `address`."""
    return numba.cfunc(types.int64(*[types.int64] * argument_count), cache=True)(function)


def external(
    symbol: str, argument_count: int, result: Any = types.int64, *, floats: int = 0
) -> Callable[..., int]:
    """A C function, for compiled code only. Its `floats` come after the other arguments."""
    signature = result(*[types.int64] * argument_count, *[types.float64] * floats)
    return cast(Callable[..., int], types.ExternalFunction(symbol, signature))


def _pointer_cast(element: Any, llvm_element: Any) -> Callable[[int], Any]:
    def typer(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], llvm_element.as_pointer())

        return types.CPointer(element)(types.int64), generate

    return cast(Callable[[int], Any], intrinsic(typer))


def _address_of(typing_context: Any, data: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (pointer,) = arguments
        if isinstance(data, types.Array):
            pointer = context.make_array(data)(context, builder, pointer).data
        return builder.ptrtoint(pointer, ir.IntType(64))

    return types.int64(data), generate


def _store_word(typing_context: Any, address: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        builder.store(arguments[1], pointer, align=1)

    return types.void(types.int64, types.int64), generate


def _unaligned_load(result: Any, llvm_type: Any) -> Callable[[int], Any]:
    def typer(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], llvm_type.as_pointer())
            return builder.load(pointer, align=1, typ=llvm_type)

        return result(types.int64), generate

    return cast(Callable[[int], Any], intrinsic(typer))


address_of = cast(Callable[[Bytes], int], intrinsic(_address_of))
store_word = cast(Callable[[int, int], None], intrinsic(_store_word))
bytes_at = _pointer_cast(types.uint8, ir.IntType(8))
unsigned_at = _unaligned_load(types.uint64, ir.IntType(64))
float_at = _unaligned_load(types.float64, ir.DoubleType())
