"""Which mutants there are, by Cosmic Ray's operators, and how one takes its function's place."""

import importlib
import inspect
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.operators.provider import OperatorProvider

MODULES = (
    *(f"pcd._step.{name}" for name in ("average", "exact", "kernels", "run")),
    *(f"pcd._solver.{name}" for name in ("certificates", "cosines", "double_double", "exact")),
    *(f"pcd._solver.{name}" for name in ("factor", "feasibility", "goldfarb_idnani")),
    *(f"pcd._solver.{name}" for name in ("hidden_zero", "precision", "qp", "shortcuts", "vectors")),
    *("pcd._backends.digits", "pcd._backends.twins", "pcd._cosmos"),
)
#: What has no plain form: LLVM's instructions, lanes, threads, and the ways into the fused step.
LEFT_OUT = (
    *("_Emitted.*", "DoubleDoubleType.*", "_define", "number_like", "rounded", "*_in_lanes"),
    *("take_step", "_fused", "step_on_matrix"),
)
_COMPARISONS = "Eq_NotEq NotEq_Eq Lt_GtE GtE_Lt Gt_LtE LtE_Gt Is_IsNot IsNot_Is"
#: Each operator becomes its opposite.
OPERATORS = (
    *(f"ReplaceBinaryOperator_{pair}" for pair in ("Add_Sub", "Sub_Add", "Mul_Div", "Div_Mul")),
    *(f"ReplaceComparisonOperator_{pair}" for pair in _COMPARISONS.split()),
    *("ReplaceUnaryOperator_Delete_Not", "ReplaceUnaryOperator_Delete_USub"),
    *("ReplaceAndWithOr", "ReplaceOrWithAnd", "ReplaceTrueWithFalse", "ReplaceFalseWithTrue"),
    *("ReplaceBreakWithContinue", "ZeroIterationForLoop"),
)


class Mutant(NamedTuple):
    """One change to one function."""

    module: Any
    function: str
    line: int
    operator: Any
    node: Any
    position: int

    def install(self) -> str:
        """Change the function for the rest of this process, and return the line as it now reads."""
        parent, root = self.node.parent, self.node.get_root_node()
        place = next(i for i, child in enumerate(parent.children) if child is self.node)
        before = root.get_code().splitlines()
        parent.children[place] = self.operator.mutate(self.node, self.position)
        source, function = root.get_code(), self.module
        code = compile(source, self.module.__file__, "exec")
        for name in self.function.split("."):
            function = getattr(function, name)
            code = next(x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == name)
        inspect.unwrap(getattr(function, "fget", function)).__code__ = code
        changed = next(b for a, b in zip(before, source.splitlines(), strict=False) if a != b)
        return " ".join(changed.partition("  #")[0].split())


def mutants() -> Iterator[Mutant]:
    """Every mutant, in the order of the source."""
    operators = [OperatorProvider()[name]() for name in OPERATORS]
    for module in map(importlib.import_module, MODULES):
        for name, definition in _functions(get_ast(Path(inspect.getfile(module)).read_text())):
            if not any(fnmatch(name, pattern) for pattern in LEFT_OUT):
                for node in ast_nodes(definition.get_suite()):
                    for operator in operators:
                        for k, ((line, _), _) in enumerate(operator.mutation_positions(node)):
                            yield Mutant(module, name, line, operator, node, k)


def _functions(scope: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for function in scope.iter_funcdefs():
        yield prefix + function.name.value, function
    for one in scope.iter_classdefs():
        yield from _functions(one, f"{one.name.value}.")
