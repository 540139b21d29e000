"""A result under the names that statsmodels gives its own."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from subfit.analysis.labels import Name, coefficient_names
from subfit.arrays import Floats
from subfit.families import FAMILIES
from subfit.results.etable import Tabulated
from subfit_io.errors import JobError

if TYPE_CHECKING:
    import pandas as pd

    Values = pd.Series[float] | pd.DataFrame

_INSTEAD = {
    "params": ("coef", "coef_", "coefficients", "intercept_"),
    "bse": ("se", "std_errors"),
    "conf_int()": ("confint",),
    "cov_params()": ("vcov",),
    "predict(data)": ("predict_proba", "fittedvalues", "get_prediction"),
    "effects()": ("get_margeff",),
    "evaluate(data)": ("score", "pred_table"),
    "test(hypotheses)": ("t_test", "f_test", "wald_test"),
    'tidy("term_tests")': ("wald_test_terms",),
    "summary(): subfit.fit has already fitted the model": ("fit",),
}


class Labelled(Tabulated):
    """Aliased and separated coefficients are NaN throughout.

    Where every term has a coefficient for each unordered category or component, values come as a DataFrame
    with a column for each, as MNLogit's do. Otherwise they are a Series, in which a coefficient of one
    category is `term[category]`.
    """

    @property
    def params(self) -> "Values":
        """The estimates."""
        return self._labelled("estimate")

    @property
    def bse(self) -> "Values":
        """Their standard errors."""
        return self._labelled("std_error")

    @property
    def tvalues(self) -> "Values":
        """Each over its standard error."""
        return self._labelled("z")

    @property
    def pvalues(self) -> "Values":
        """The p-values of their tests against zero."""
        return self._labelled("p_value")

    def conf_int(self, alpha: float | None = None) -> "pd.DataFrame":
        """Intervals at the level 1 - alpha, or else at the job's. The rows are those of `cov_params`."""
        import pandas as pd

        ends = np.column_stack([self._field("ci_low"), self._field("ci_high")])
        if alpha is not None:
            if not 0 < alpha < 1:
                raise JobError(
                    f"alpha should be between 0 and 1, such as 0.05 for 95% intervals; got {alpha}."
                )
            reach = self.document.reference.reach(1 - alpha) * self._field("std_error")
            ends = self._field("estimate")[:, None] + np.column_stack([-reach, reach])
        index, order = self._index()
        return pd.DataFrame(ends[order], index, ["lower", "upper"] if index.nlevels > 1 else None)

    def cov_params(self) -> "pd.DataFrame":
        """The estimates' covariance. Where `params` is a DataFrame, the labels are (column, term)."""
        import pandas as pd

        index, order = self._index()
        return pd.DataFrame(np.array(self.document.covariance, float)[np.ix_(order, order)], index, index)

    @property
    def nobs(self) -> int:
        """The rows used, each counted once whatever its weight."""
        return self.document.rows.used

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return _or_nan(self.document.log_likelihood)

    @property
    def aic(self) -> float:
        return _or_nan(self.document.aic)

    @property
    def bic(self) -> float:
        return _or_nan(self.document.bic)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name):
            advice = next((f". Use {ours}." for ours, theirs in _INSTEAD.items() if name in theirs), "")
            raise AttributeError(f"A subfit result has no attribute {name!r}{advice}", name=name, obj=self)

    def _field(self, name: str) -> Floats:
        return np.array([getattr(c, name) for c in self.document.coefficients], float)

    def _labelled(self, field: str) -> "Values":
        import pandas as pd

        index, order = self._index()
        values = self._field(field)[order]
        if index.nlevels == 1:
            return pd.Series(values, index)
        owners, terms = index.unique(0), index.unique(1).rename(None)
        return pd.DataFrame(values.reshape(len(owners), len(terms)).T, terms, owners)

    def _index(self) -> tuple["pd.Index[Any]", list[int]]:
        """The coefficients' labels, and the number of each."""
        import pandas as pd

        names, family = coefficient_names(self.document), FAMILIES[self.document.job.model.family]
        terms, owners = (list(dict.fromkeys(each)) for each in zip(*names, strict=True))
        if family.ordered or None in owners or len(terms) * len(owners) != len(names):
            return pd.Index([str(name) for name in names]), list(range(len(names)))
        numbers = {name: number for number, name in enumerate(names)}
        index = pd.MultiIndex.from_product([owners, terms], names=[family.owner, "term"])
        return index, [numbers[Name(term, owner)] for owner in owners for term in terms]


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value
