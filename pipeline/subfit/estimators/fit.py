"""What every estimator gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from subfit.arrays import Floats
from subfit.design.encoding.tally import Tally
from subfit.estimators import Fallback, Method
from subfit.estimators.identification import Select
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps
from subfit.inference.covariance import Inference
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample
from subfit.numerics.solver import Solution


@dataclass(frozen=True)
class Fit:
    problem: Problem
    theta: Floats
    inference: Inference
    method: Method
    tally: Tally
    log_likelihood: float
    crossed: int
    samples: Sequence[Sample] = ()
    noise: Floats | None = None
    """The covariance of theta around the full-data estimate."""
    log_likelihood_error: float | None = None
    notices: tuple[tuple[str, str], ...] = ()
    """The code and message of each warning that the estimator adds."""
    details: dict[str, Any] = field(default_factory=dict)
    """Fields of the result that only some estimators fill in."""
    sample_size: int | None = None
    """Rows in the subsample, when `samples` hold the pilot's too."""
    witnesses: Sequence[Sample] = ()
    """Rows that show any separation."""
    fallback: Fallback | None = None
    """Why `corrected` finished as `exact`."""
    select: Select | None = None
    """Set if the fit is not of all the usable rows."""
    proportions: Floats | None = None
    """Where they vary by row, each component's average and then its gradient in theta, (K, 1 + d)."""

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def working_covariance(self) -> Floats:
        """Of theta around the population's value."""
        return self.inference.working_covariance + (0 if self.noise is None else self.noise)

    @property
    def subsampling_covariance(self) -> Floats:
        """`noise`, for the reported coefficients."""
        if self.noise is None:
            return np.zeros_like(self.inference.covariance)
        jacobian: Any = csr_array(self.model.natural(self.theta)[1])  # it is nearly the identity
        covariance: Floats = jacobian @ (jacobian @ self.noise).T
        return (covariance + covariance.T) / 2

    @property
    def aic(self) -> float:
        return 2 * self.problem.parameters - 2 * self.log_likelihood * self.problem.rows_per_weight(
            self.tally
        )

    @property
    def bic(self) -> float:
        return self.problem.bic(self.log_likelihood, self.tally)


FromStart = Callable[[Problem, Solution], Steps[Fit]]
"""A method: from a fit to the pilot, to the fit."""
