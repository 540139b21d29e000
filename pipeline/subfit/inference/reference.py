"""The distribution that estimates are held against, for their intervals and tests.

| The covariance comes from | One estimate | The Wald statistic W of k estimates |
|---|---|---|
| Many rows | Normal | W is chi-squared(k) |
| The residuals of a normal response, on d degrees of freedom | t(d) | W / k is F(k, d), as in `lm` |
| Clusters, on d degrees of freedom | t(d) | W (d - k + 1) / (k d) is F(k, d - k + 1) |

The last is Hotelling's, since clusters estimate the whole matrix and not one factor of it. Survey statistics
calls it the adjusted Wald test.
"""

import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist


@dataclass(frozen=True)
class Reference:
    df: float | None = None
    """None for the normal, which needs no slow import of SciPy."""
    clustered: bool = False

    @classmethod
    def of(cls, cluster_df: int | None, residual_df: float | None) -> "Reference":
        return cls(residual_df) if cluster_df is None else cls(cluster_df, clustered=True)

    @property
    def letter(self) -> str:
        return "z" if self.df is None else "t"

    def reach(self, level: float) -> float:
        """Half of an interval, in standard errors."""
        return -_quantile(self.df, (1 - level) / 2)

    def p_value(self, ratio: float) -> float:
        """Of an estimate over its standard error."""
        if self.df is None:
            return math.erfc(abs(ratio) / math.sqrt(2))
        from scipy.special import stdtr

        return float(2 * stdtr(self.df, -abs(ratio)))

    def joint_p_value(self, statistic: float, hypotheses: int) -> float:
        if self.df is None:
            return _chi_squared_tail(statistic, hypotheses)
        from scipy.special import fdtrc

        left = self.df - (hypotheses - 1) * self.clustered
        return float(fdtrc(hypotheses, left, statistic / hypotheses * left / self.df))


NORMAL = Reference()


@cache
def _quantile(df: float | None, share: float) -> float:
    if df is None:
        return NormalDist().inv_cdf(share)
    from scipy.special import stdtrit

    return float(stdtrit(df, share))


def _chi_squared_tail(statistic: float, df: int) -> float:
    """By its finite series."""
    if not (half := statistic / 2):
        return 1.0
    powers = (df % 2 / 2 + k for k in range(df // 2))
    series = sum(math.exp(k * math.log(half) - half - math.lgamma(k + 1)) for k in powers)
    return min(series + df % 2 * math.erfc(math.sqrt(half)), 1.0)
