"""Functions that only kernels call.

numba would optimise each one and turn it into machine code, and do so again inside every caller up
the chain. That triples the time of the first call. These stay unoptimised LLVM code until a kernel
links them, so the whole is optimised once.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])


class _Unoptimised(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        # Loops that gain from vectors are written in lanes. The rest are short, and would only be
        # slowed by the run-time checks and gathers of LLVM's own unrolling and vectorising.
        as_written = module.add_metadata(["llvm.loop.disable_nonforced"])
        for function in module.functions:
            for block in function.blocks:
                loop = module.add_metadata([f"{function.name} {block.name}"])
                loop.operands = (loop, as_written)
                block.terminator.set_metadata("llvm.loop", loop)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def _compile(function: Any, arguments: tuple[Any, ...], inline: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    # No reference counts and no exceptions, so that a small step costs only its arithmetic.
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", inline
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Unoptimised(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)


def lowering(choose: Callable[..., Any], inline: bool = True) -> Callable[..., Any]:
    """Return a numba lowering that calls the function that `choose` gives for the types."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = _compile(choose(*signature.args), signature.args, inline)
        context.add_linking_libs([compiled.library])
        return context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)[1]

    return lower


def define(name: Any, choose: Callable[..., Any], inline: bool = True) -> None:
    """Make a call of `name` in a kernel run the function that `choose` gives for its types."""

    def generic(self: Any, arguments: Any, keywords: Any) -> Any:
        arguments = tuple(map(types.unliteral, arguments))
        return _compile(choose(*arguments), arguments, inline).signature

    rule = type("Rule", (AbstractTemplate,), {"key": staticmethod(name), "generic": generic})
    infer_global(name, types.Function(rule))
    lower_builtin(name, types.VarArg(types.Any))(lowering(choose, inline))


def inner(function: Function) -> Function:
    """Let kernels call a function. It is compiled for the types that they pass."""
    define(function, lambda *_: function, inline=False)
    return function


def inlined(function: Function) -> Function:
    """Like `inner`, for a function whose arguments or results must stay in registers."""
    define(function, lambda *_: function)
    return function
