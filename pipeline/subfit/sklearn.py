"""subfit's models as scikit-learn estimators."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from subfit.api import fit
from subfit.arrays import Floats
from subfit.design.formula.names import quote
from subfit.design.labels import match_label
from subfit.document import Document
from subfit.document.working import Combination
from subfit.job.schema import SECTION_OF
from subfit.results.result import Result
from subfit_io.errors import DataError, JobError

__all__ = ["Classifier", "Regressor"]


class InputError(DataError, ValueError):
    """scikit-learn expects a ValueError for data that do not suit an estimator."""


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _family: ClassVar[str]
    """Unless the keys name one."""

    def __init__(self, formula: str = ".", **keys: Any) -> None:
        self.formula = formula
        for name, value in keys.items():
            setattr(self, name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The formula, and the keys that were given."""
        return {name: value for name, value in vars(self).items() if name == name.strip("_")}

    def set_params(self, **params: Any) -> Self:
        """Any key of `subfit.fit` may be set, whether or not it was given before."""
        for name in params.keys() & {*SECTION_OF, "output"}:
            setattr(self, name, params.pop(name))
        super().set_params(**params)
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit, and keep the `subfit.Result` as `result_`.

        Parameters
        ----------
        X : a pandas or Polars frame, an Arrow table, or an array, whose columns are then x0, x1, ...
        y : the response. Without it, the formula's left side finds it in X.
        sample_weight : frequency weights, one for each row.
        """
        keys = {"family": self._family, **self.get_params()}
        left, _, right = keys.pop("formula").rpartition("~")
        if y is None and not left.strip():
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Pass it, or "
                "name a column of X before a ~ in the formula."
            )
        columns = self._columns(X, reset=True)
        check_consistent_length(X, y, sample_weight)
        if keys.get("by"):
            raise JobError("An estimator is one fit. For a fit in each group, call subfit.fit with by.")
        if y is not None and keys.get("trials"):
            raise JobError(
                "With trials, y would count successes and predictions would be shares. Give the Classifier "
                "a row for each outcome, with its count as sample_weight."
            )
        if y is not None:
            name = _response_name(left.strip(), columns)
            columns[name], left = self._response(y), quote(name) + " "
        if sample_weight is not None:
            if keys.get("frequency_weights") or keys.get("sampling_weights"):
                raise JobError("Give sample_weight or a column of weights, and not both.")
            keys["frequency_weights"] = name = _unused("sample_weight", columns)
            columns[name] = column_or_1d(sample_weight, dtype=float)
        try:
            fitted = fit(columns, f"{left}~ {right.strip()}", **keys)
        except DataError as error:
            raise InputError(str(error), error.key) from None
        assert isinstance(fitted, Result)
        if bool(classes := fitted.document.design.classes) != isinstance(self, ClassifierMixin):
            other = "Classifier" if classes else "Regressor"
            raise JobError(f"This {keys['family']} model needs subfit.sklearn.{other}.")
        self.result_ = Result(fitted.document)  # without the rows, which a pickle would hold
        return self

    def _response(self, y: Any) -> Any:
        """A Categorical keeps its order."""
        values = column_or_1d(y, warn=True)
        assert_all_finite(values, input_name="y")
        return y.array if isinstance(y, pd.Series) else values

    def _columns(self, X: Any, *, reset: bool) -> dict[str, Any]:
        """A table's columns are found by name, and an array's by place."""
        names = getattr(X, "column_names", getattr(X, "columns", [0]))
        if all(isinstance(name, str) for name in names) and (reset or hasattr(self, "feature_names_in_")):
            if reset:
                self.n_features_in_, self.feature_names_in_ = len(names), np.array(names, object)
            return {name: X[name] for name in names}
        array = validate_data(self, X, reset=reset, dtype=None, ensure_min_samples=1 + reset)
        names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(array.shape[1])])
        return dict(zip(names, array.T, strict=True))

    def _predicted(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        result = Result(_decided(self.result_.document))
        table: Any = result.predict(self._columns(X, reset=False))
        frame: pd.DataFrame = table.to_pandas().filter(regex="^p_|^mean$")
        if (gaps := frame.isna().any(axis=1)).any():
            raise InputError(
                f"There is no prediction for {gaps.sum():,} rows, the first being row {gaps.argmax()}: a "
                "value is missing, a term is not finite, or cumulative curves cross. Impute or drop them, "
                "or use result_.predict, which gives nulls."
            )
        return frame


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A model of classes: `Classifier("age + C(region)", family="cumulative", seed=1)`.

    The keys are those of `subfit.fit`, and the family is `baseline` unless given. `classes_` is sorted, as
    scikit-learn's metrics expect, whatever the order of the model's levels.
    """

    _family = "baseline"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        super().fit(X, y, sample_weight)
        fitted = self.result_.document.design.classes
        self.classes_ = np.unique(fitted if y is None else column_or_1d(y))
        return self

    fit.__doc__ = _Estimator.fit.__doc__

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`. A class that had no usable row has the probability 0."""
        shares, labels = self._predicted(X).to_numpy(), self.classes_.tolist()
        probabilities = np.zeros((len(shares), len(labels)))
        places = [labels.index(match_label(label, labels)) for label in self.result_.document.design.classes]
        probabilities[:, places] = shares
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _response(self, y: Any) -> Any:
        values = super()._response(y)
        check_classification_targets(np.asarray(values))
        return values


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A model of counts or amounts: `Regressor("age + C(region)", family="poisson")`.

    The keys are those of `subfit.fit`, and the family is `gaussian` unless given.
    """

    _family = "gaussian"

    def predict(self, X: Any) -> Floats:
        """The mean response."""
        return self._predicted(X)["mean"].to_numpy(copy=True)


def _response_name(left: str, columns: dict[str, Any]) -> str:
    """The formula's left side only names y, since scikit-learn compares predictions with y itself."""
    if not left:
        return _unused("y", columns)
    if left[0] == left[-1] == "`":
        return left[1:-1].replace("``", "`")
    if left in columns or left.replace(".", "_").isidentifier():
        return left
    raise JobError(
        f"The response is the y that is passed, so the formula cannot make it {left}. Pass those values as "
        "y, or use scikit-learn's TransformedTargetRegressor."
    )


def _unused(name: str, columns: dict[str, Any]) -> str:
    return name if name not in columns else _unused(name + "_", columns)


def _decided(document: Document) -> Document:
    """With one direction of recession, the sum of them all, so that no row's limit is left open."""
    if document.limit is None:
        return document
    total = np.zeros(len(document.coefficients))
    for direction in document.limit.directions:
        total[direction.index] += direction.value
    only = Combination(index=np.flatnonzero(total).tolist(), value=total[total != 0].tolist())
    return document.model_copy(update={"limit": document.limit.model_copy(update={"directions": [only]})})
