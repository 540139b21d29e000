"""R's operators in percent signs. They bind tighter than * and /, where Python's do not."""

import ast

from subfit_io.errors import JobError
from subfit_io.expressions.aliases import show

PERCENT_OPERATORS = {"%in%": "in", "%%": "%", "%/%": "//"}
"""With Python's for each."""


def check_precedence(tree: ast.expr) -> None:
    """Refuse what R would group otherwise, given the tree of code in which they were respelt."""
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(
                ast.BinOp(op=ast.Mult() | ast.Div()) as left, ast.Mod() | ast.FloorDiv()
            ) | ast.Compare(
                ast.BinOp(op=ast.Mult() | ast.Div() | ast.Add() | ast.Sub()) as left, [ast.In()]
            ) if left.col_offset == node.col_offset:  # so no bracket opens before it
                pass
            case ast.Compare(ops=[_, _, *_] as ops) if any(isinstance(op, ast.In) for op in ops):
                pass
            case _:
                continue
        raise JobError(
            f"R and Python group {show(node)} differently, since R applies %%, %/% and %in% first. "
            "Add brackets, as in (2 * k) %% 3 or 2 * (k %% 3)."
        )
