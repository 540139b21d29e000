"""The hooks by which maketables reads a result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from subfit.analysis.labels import coefficient_names, kind_of_errors, response_name
from subfit.document import Document
from subfit.families import FAMILIES

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Tabulated:
    document: Document

    def to_list(self) -> list["Tabulated"]:
        """For maketables, which unpacks whatever has this method: the fit with only its hooks.

        It would take anything with `params` for a statsmodels result, and then fail on a DataFrame of them.
        """
        return [Tabulated(self.document)]

    @property
    def __maketables_coef_table__(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [(c.estimate, c.std_error, c.z, c.p_value) for c in self.document.coefficients]
        # As an interaction, since maketables would show x[late] as x=late.
        kind = FAMILIES[self.document.job.model.family].owner
        names = [
            term if owner is None else f"{term}:{kind}[{owner}]"
            for term, owner in coefficient_names(self.document)
        ]
        table = pd.DataFrame(rows, names, ["b", "se", "t", "p"], float)
        for percent in (90, 95):
            reach = self.document.reference.reach(percent / 100) * table["se"]
            table[f"ci{percent}l"], table[f"ci{percent}u"] = table["b"] - reach, table["b"] + reach
        return table

    def __maketables_stat__(self, key: str) -> object:
        document = self.document
        known = {"N": document.rows.used, "ll": document.log_likelihood, "se_type": kind_of_errors(document)}
        if document.clusters and document.clusters.counts:
            known["n_clusters"] = min(document.clusters.counts.values())
        return {**known, "aic": document.aic, "bic": document.bic}.get(key)

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "ll", "aic", "bic"]

    @property
    def __maketables_depvar__(self) -> str:
        return response_name(self.document)
