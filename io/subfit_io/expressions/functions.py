"""The functions that an expression may call, and what to write in place of those that it may not."""

import ast

from subfit_io.errors import JobError
from subfit_io.expressions.aliases import show
from subfit_io.expressions.dates import PARTS

FUNCTIONS = {
    **dict.fromkeys(["log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "cbrt", "square"], 1),
    **dict.fromkeys(["abs", "sign", "floor", "ceil", "trunc", "round"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "arcsin", "arccos", "arctan", "tanh", "arcsinh"], 1),
    **dict.fromkeys(["minimum", "maximum", "power", "hypot"], 2),
    **dict.fromkeys(["clip", "where"], 3),
}
"""The allowed NumPy functions, and how many arguments each takes."""

_SPELLINGS = {
    **{prefix + name: name for name in FUNCTIONS for prefix in ("", "np.", "numpy.")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh")},
    **{"ceiling": "ceil", "pmin": "minimum", "pmax": "maximum", "ifelse": "where", "pow": "power"},
    **{"as.numeric": "positive", "as.double": "positive", "as.integer": "trunc"},
}
_OTHER_ROWS = "it depends on other rows, and the data are read in batches."
_INSTEAD = {
    "mean std sd var": f"{_OTHER_ROWS} Use center(x) or scale(x), or write the number in, as in I(x - 50).",
    "median min max sum quantile percentile": (
        f"{_OTHER_ROWS} Write the number in, as in I(x - 50) or np.maximum(x, 50)."
    ),
    "lag shift diff cumsum rank": f"{_OTHER_ROWS} Store it as a column of the data.",
    "seq arange linspace range": "list the numbers, as in [10, 20, 30].",
    "logical_and logical_or logical_not": "join conditions with and, or and not.",
    "isin": 'write g in ["a", "b"].',
    "na isna isnull isnan notna notnull": "a row with a missing value is left out. Fill it in the data.",
    "astype int float": "numbers need no conversion, and a condition is already 0 or 1.",
}
_ADVICE = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}


def function_of(call: ast.Call) -> str:
    """NumPy's name for the function that is called."""
    spelling = show(call.func)
    if spelling not in _SPELLINGS:
        advice = _ADVICE.get(spelling.rpartition(".")[2])
        allowed = f"the row-wise functions are {', '.join([*FUNCTIONS, *PARTS])}."
        raise JobError(f"subfit cannot call {show(call)}: {advice or allowed}")
    name = _SPELLINGS[spelling]
    count = FUNCTIONS.get(name, 1)  # "positive" is only as.numeric's
    if call.keywords or len(call.args) != count:
        raise JobError(f"In {show(call)}, give {spelling} exactly {count} unnamed argument(s).")
    return name
