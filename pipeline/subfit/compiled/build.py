"""Compiling a call with numba. Only a process that finds no cached code imports this."""

# numba's extension API is not typed.
# mypy: disable-error-code="no-untyped-call, untyped-decorator, attr-defined, call-arg"

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, count
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import cgutils
from numba.extending import lower_builtin, register_jitable, type_callable

from subfit.compiled.elementary import invoke, memory, prefetch
from subfit.compiled.functions import FAST_MATH, Function, Kind

OPTIONS: Any = {"error_model": "numpy", "_nrt": False}
"""No checks for division by zero, and no counting of references, since nothing is allocated."""


def build(call: Kind, functions: Sequence[Function], processor: Any, name: str) -> tuple[Any, bytes]:
    """The call as a C function of its packed arguments; and the same as object code that exports `name`."""
    for function in functions:
        _register(function)
    call = (numba.njit(call[0], inline="always"), *call[1:])  # or LLVM would optimize all of it once more
    scope: dict[str, Any] = {"np": np, "memory": memory}
    exec(f"def entry(words): return {_unpacking(call, count(), scope)}", scope)
    built = numba.cfunc("int64(CPointer(int64))", **OPTIONS)(scope["entry"])

    # Seen whole, the code plainly never raises, so its calls into numba's library fall away.
    module = llvm.parse_assembly(built.inspect_llvm())
    for each in (*module.functions, *module.global_variables):
        if each.name == built.native_name:
            each.name = name
        elif not each.is_declaration:
            each.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(processor, llvm.create_pipeline_tuning_options()))
    return built, processor.emit_object(module)


def _unpacking(kind: Kind, word: Iterator[int], scope: dict[str, Any]) -> str:
    """The expression that reverses `calling._pack`. The objects that it names are added to `scope`."""
    if kind is int:
        return f"words[{next(word)}]"
    if kind is float:
        return f"np.int64(words[{next(word)}]).view(np.float64)"
    if not isinstance(kind, tuple):
        scope[name := f"named{len(scope)}"] = kind
        return name
    head, *members = kind
    if isinstance(head, np.dtype):
        address, *shape = (_unpacking(int, word, scope) for _ in range(1 + members[0]))
        return f"memory({address}, ({', '.join(shape)},), np.{head.name})"
    return f"{_unpacking(head, word, scope)}({', '.join(_unpacking(each, word, scope) for each in members)})"


@cache
def _register(function: Function) -> None:
    register_jitable(fastmath=FAST_MATH[function], no_cfunc_wrapper=True, **OPTIONS)(function)


@type_callable(memory)
def _memory_type(context: Any) -> Any:
    return lambda address, shape, dtype: numba.types.Array(dtype.dtype, len(shape), "C")


@lower_builtin(memory, numba.types.Integer, numba.types.UniTuple, numba.types.NumberClass)
def _memory(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """An array that owns nothing, as `numba.carray` makes; but in line, so that it is compiled at no cost."""
    array = context.make_array(signature.return_type)(context, builder)
    shape, size = cgutils.unpack_tuple(builder, arguments[1]), signature.return_type.dtype.bitwidth // 8
    strides = list(accumulate(shape[:0:-1], builder.mul, initial=cgutils.intp_t(size)))[::-1]
    data = builder.inttoptr(arguments[0], array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


@type_callable(prefetch)
def _prefetch_type(context: Any) -> Any:
    return lambda address: numba.types.none


@lower_builtin(prefetch, numba.types.Integer)
def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    options = [cgutils.int32_t(each) for each in (0, 2, 1)]  # to be read, in the second cache, as data
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(each.type for each in options)])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *options])
    return context.get_dummy_value()


@type_callable(invoke)
def _invoke_type(context: Any) -> Any:
    return lambda entry, words: numba.types.int64


@lower_builtin(invoke, numba.types.Integer, numba.types.Integer)
def _invoke(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    entry, words = arguments
    kind = ir.FunctionType(ir.IntType(64), [cgutils.voidptr_t])
    return builder.call(
        builder.inttoptr(entry, kind.as_pointer()), [builder.inttoptr(words, cgutils.voidptr_t)]
    )
