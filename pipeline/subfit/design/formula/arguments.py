"""The arguments of the calls that make a whole part, such as `poly(x, 3)` and `C(g, Treatment("b"))`."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subfit.arrays import Label
from subfit_io.errors import JobError
from subfit_io.expressions.aliases import show
from subfit_io.expressions.evaluate import evaluate
from subfit_io.expressions.translate import Translator, constant, listed
from subfit_io.expressions.tree import columns_in


@dataclass(frozen=True)
class Arguments:
    call: ast.Call
    given: dict[str, ast.expr]
    translator: Translator
    example: str

    @classmethod
    def of(
        cls, call: ast.Call, translator: Translator, example: str, names: str, only_named: str = ""
    ) -> "Arguments":
        """`names` lists the parameters in order, and `only_named` more; a/b is a parameter with two names."""
        spellings = {
            each: name.split("/")[0] for name in f"{names} {only_named}".split() for each in name.split("/")
        }
        ordered = [name.split("/")[0] for name in names.split()]
        arguments = cls(call, dict(zip(ordered, call.args, strict=False)), translator, example)
        if len(call.args) > len(ordered):
            raise arguments.refusal("there are too many arguments")
        for keyword in call.keywords:
            name = spellings.get(show(ast.Name(keyword.arg or "")))
            if name is None or name in arguments.given:
                raise arguments.refusal(
                    f"the arguments are {', '.join(dict.fromkeys(spellings.values()))}, each once"
                )
            arguments.given[name] = keyword.value
        if "x" in ordered and "x" not in arguments.given:
            raise arguments.refusal("a column is missing")
        return arguments

    def refusal(self, cause: str) -> JobError:
        return JobError(f"In {show(self.call)}, {cause}. Write it as {self.example}.")

    def number(self, name: str, default: float) -> float:
        return self._number(name, self.given[name]) if name in self.given else default

    def whole(self, name: str, default: int, low: int, high: int) -> int:
        if not low <= (value := self.number(name, default)) <= high or value % 1:
            raise self.refusal(f"{name} must be a whole number from {low:,} to {high:,}")
        return int(value)

    def numbers(self, name: str) -> list[float]:
        return [self._number(name, item) for item in self._items(name)]

    def labels(self, name: str) -> list[Label]:
        labels = [constant(item) for item in self._items(name)]
        if None in labels:
            raise self.refusal(f"{name} must be text in quotes, or numbers")
        return [label for label in labels if label is not None]

    def flag(self, name: str, *, default: bool) -> bool:
        if name not in self.given:
            return default
        value = {"T": True, "F": False}.get(show(self.given[name]), constant(self.given[name]))
        if not isinstance(value, bool):
            raise self.refusal(f"{name} must be True or False")
        return value

    def _items(self, name: str) -> Sequence[ast.expr]:
        if name not in self.given:
            return []
        items = listed(self.given[name])
        return [self.given[name]] if items is None else items

    def _number(self, name: str, node: ast.expr) -> float:
        expression = self.translator.expression(node)
        for column in columns_in(expression):
            raise self.refusal(f"the settings must be numbers, and {name} uses the column {column!r}")
        if not np.isfinite(value := float(evaluate(expression, None))):
            raise self.refusal(f"{name} must be finite")
        return value
