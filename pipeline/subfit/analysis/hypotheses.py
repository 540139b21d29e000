"""Wald tests of linear hypotheses L b = q about the reported coefficients b.

With J the Jacobian of b in the working parameters and V their covariance, L b has covariance (L J) V (L J)'.
A combination has an estimate only if it gives no weight to an aliased coefficient, and is orthogonal to every
direction in which separated ones are infinite. The joint test covers all such combinations of the hypotheses.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from subfit.analysis.contrasts import finite_contrasts
from subfit.analysis.equations import Equation, read_equations
from subfit.analysis.labels import coefficient_names
from subfit.analysis.restore import REGRESSION, infinite_directions, restore, restore_covariance
from subfit.arrays import Floats, Mask
from subfit.document import Document
from subfit.document.base import Number, Record
from subfit.inference.reference import Reference
from subfit.inference.wald import wald, z_test
from subfit.numerics.linear import normalized, null_space, product, tied
from subfit.text import align, first_few, number, p_text
from subfit_io.errors import JobError, SubfitWarning

if TYPE_CHECKING:
    import pandas as pd


class Contrast(Record):
    """One hypothesis. The estimate and interval are of its left side, which z tests against `value`."""

    hypothesis: str
    value: float
    estimate: Number = None
    std_error: Number = None
    z: Number = None
    p_value: Number = None
    ci_low: Number = None
    ci_high: Number = None
    status: Literal["ok", "aliased", "separated"] = "ok"


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """The joint Wald test, whose numbers are NaN if nothing could be tested, and each hypothesis."""

    statistic: float
    df: int
    p_value: float
    redundant: int
    """Hypotheses that follow from the others."""
    untested: int
    """Independent hypotheses that the joint test leaves out, for want of an estimate or of its variance."""
    level: float
    contrasts: list[Contrast]
    reference: Reference

    def tidy(self) -> "pd.DataFrame":
        """A row for each hypothesis, with its estimate, interval and test."""
        import pandas as pd

        frame = pd.DataFrame([each.model_dump() for each in self.contrasts])
        return frame.astype(dict.fromkeys(frame.columns[1:-1], float))

    def __repr__(self) -> str:
        level, letter = f"{100 * self.level:g}%", self.reference.letter
        table = [["hypothesis", "estimate", "std error", letter, "p", f"{level} low", f"{level} high"]]
        for c in self.contrasts:
            estimate = number(c.estimate) if c.status == "ok" else c.status
            spread = number(c.std_error, "#.3g"), number(c.z, ".2f"), p_text(c.p_value)
            table.append([c.hypothesis, estimate, *spread, number(c.ci_low), number(c.ci_high)])
        joint = f"chi-squared {number(self.statistic)} on {self.df} df; p {p_text(self.p_value)}"
        joint += " by an F test" * (self.reference.df is not None)
        lines = [align(table, 1), "", f"Joint Wald test: {joint if self.df else 'none'}"]
        if self.redundant:
            lines.append(f"Redundant: {self.redundant}, implied by the others")
        if self.untested:
            lines.append(f"Untested: {self.untested}, because of aliasing, separation or too few clusters")
        return "\n".join(lines)


def test(document: Document, hypotheses: str | Sequence[str]) -> HypothesisTest:
    equations = read_equations(hypotheses, coefficient_names(document))
    restored, coefficients, level = restore(document), document.coefficients, document.job.inference.level
    covariance = restore_covariance(document, restored)
    estimate, jacobian = (each[restored.order] for each in restored.model.natural(restored.theta))
    aliased = np.array([c.confounded for c in coefficients])
    unknown = np.hstack([infinite_directions(document, restored, jacobian), np.eye(len(aliased))[:, aliased]])

    weights, values = np.zeros((len(equations), len(estimate))), np.array([each.value for each in equations])
    for row, equation in zip(weights, equations, strict=True):
        row[list(equation.weights)] = list(equation.weights.values())
    used = [coefficients[number].term for number in np.flatnonzero(weights.any(axis=0))]
    if document.clusters and (terms := [term for term in document.clusters.understated if term in used]):
        message = f"The clustered errors of {first_few(terms)} are probably far too small for a test to hold."
        warnings.warn(message, SubfitWarning, stacklevel=3)
    constants = np.array([c.kind not in REGRESSION for c in coefficients])
    free = _without_identities(np.column_stack([weights, values]), estimate, jacobian, constants)
    independent = _independent(free, equations)

    gradients, gaps, infinite = weights @ jacobian, weights @ estimate - values, product(weights, unknown)
    variances = np.einsum("kd,kd->k", gradients @ covariance, gradients)
    statuses = np.select(
        [weights[:, aliased].any(axis=1), infinite.any(axis=1)], ["aliased", "separated"], "ok"
    )
    contrasts = [
        Contrast(hypothesis=each.text, value=each.value, status=status.item())
        if status != "ok"
        else _contrast(each, gap, variance, document)
        for each, status, gap, variance in zip(equations, statuses, gaps, variances, strict=True)
    ]

    # `wald` tests against zero, so q joins as the weight of one more parameter, which is 1 for certain.
    offsets = gaps - gradients @ restored.theta
    tested = finite_contrasts(infinite[independent]).T @ np.column_stack([gradients, offsets])[independent]
    joint = wald(tested, np.append(restored.theta, 1), np.pad(covariance, (0, 1)), document.reference)
    statistic, p_value = np.array([joint["statistic"], joint["p_value"]], float).tolist()
    rank, df = int(independent.sum()), joint["df"] if joint["statistic"] is not None else 0
    redundant, untested = len(equations) - rank, rank - df
    return HypothesisTest(statistic, df, p_value, redundant, untested, level, contrasts, document.reference)


def _contrast(equation: Equation, gap: float, variance: float, document: Document) -> Contrast:
    """A two-way clustered variance can be negative, and then gives no standard error."""
    fields = z_test(
        gap, variance if variance > 0 else np.nan, document.job.inference.level, document.reference
    )
    fields |= {name: fields[name] + equation.value for name in ("estimate", "ci_low", "ci_high")}
    return Contrast(hypothesis=equation.text, value=equation.value, **fields)


def _without_identities(system: Floats, estimate: Floats, jacobian: Floats, constants: Mask) -> Floats:
    """[L q], less what holds of the constants in every fit, such as that proportions sum to 1."""
    combinations = finite_contrasts(jacobian[constants]).T
    identities = np.zeros((len(combinations), len(estimate)))
    identities[:, constants] = combinations
    along = system[:, :-1] @ np.linalg.pinv(identities)
    return tied(system - along @ np.column_stack([identities, identities @ estimate]), np.abs(system))


def _independent(system: Floats, equations: Sequence[Equation]) -> Mask:
    """Some rows of [L q] that imply the others. It is an error if they cannot all hold."""
    weights = system[:, :-1]
    for row in np.flatnonzero(~weights.any(axis=1)).tolist():
        raise JobError(
            f"The model itself settles whether {equations[row].text}, so there is nothing to test."
        )
    weights = normalized(weights[:, weights.any(axis=0)])
    sizes = np.abs(weights).max(axis=1)
    relations, implied = null_space((weights / sizes[:, None]).T)
    for relation in relations.T[product(relations.T, system[:, -1] / sizes) != 0]:
        listed = first_few([equations[row].text for row in np.flatnonzero(relation).tolist()], "; ")
        raise JobError(f"These hypotheses contradict each other: {listed}. Test them one at a time.")
    return ~implied
