"""The result's JSON. These models are the one source of docs/result.schema.json."""

from typing import Any, Final, Literal

from pydantic import ConfigDict

from subfit.arrays import Label
from subfit.document.base import Matrix, Number, Record
from subfit.document.clusters import ClusterCounts
from subfit.document.design import DesignRecord
from subfit.document.diagnostics import CalibrationBin, EqualSlopes, LeftOut, RowInfluence
from subfit.document.effects import Effect, Margin
from subfit.document.mixture import MixtureSearch
from subfit.document.outcome import Histogram
from subfit.document.rows import FilesRead, RowCounts
from subfit.document.working import Limit, Working
from subfit.estimators import Fallback, Method
from subfit.inference.reference import Reference
from subfit.job.schema import Job

FORMAT_VERSION: Final = 2
SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


class Coefficient(Record):
    """One parameter. Its numbers are null unless its status is ok.

    Its kind is intercept, slope, membership, or the name of one of its family's constants.
    """

    term: str
    kind: str
    category: Label | None = None
    component: int | None = None
    estimate: Number = None
    std_error: Number = None
    subsampling_error: Number = None
    z: Number = None
    p_value: Number = None
    ci_low: Number = None
    ci_high: Number = None
    status: Literal["ok", "aliased", "separated", "no_base"] = "ok"

    @property
    def confounded(self) -> bool:
        """Whether the data cannot tell it from other coefficients."""
        return self.status in ("aliased", "no_base")


class SampleSizes(Record):
    """Rows actually drawn for the pilot and for the subsample."""

    pilot: int
    size: int


class Notice(Record):
    """A warning. Its code is stable; its message may change."""

    code: str
    message: str
    terms: list[str] = []


class Document(Record):
    """A fit by subfit. Covariance matrices are in the order of `coefficients`."""

    model_config = ConfigDict(title="subfit result")

    format_version: Literal[1, 2] = FORMAT_VERSION
    equation: str
    method_used: Method
    fallback: Fallback | None = None
    coefficients: list[Coefficient]
    warnings: list[Notice] = []
    rows: RowCounts
    histogram: Histogram | None = None
    files: FilesRead | None = None
    clusters: ClusterCounts | None = None
    sample: SampleSizes
    passes: float
    log_likelihood: Number
    log_likelihood_error: Number = None
    aic: Number
    bic: Number
    dispersion: Number = None
    residual_df: Number = None
    """Of the t and F tests of a gaussian model whose errors trust the model."""
    mixture: MixtureSearch | None = None
    proportions: list[Coefficient] | None = None
    """A mixture's, averaged over the rows, if they have membership terms."""
    left_out: LeftOut | None = None
    margins: list[Margin] | None = None
    effects: list[Effect] | None = None
    equal_slopes: EqualSlopes | None = None
    influence: list[RowInfluence] | None = None
    calibration: list[CalibrationBin] | None = None
    design: DesignRecord
    job: Job
    timings: dict[str, float]
    versions: dict[str, str]
    working: Working | None = None
    limit: Limit | None = None
    covariance: Matrix
    subsampling_covariance: Matrix | None = None

    @property
    def reference(self) -> Reference:
        return Reference.of(self.clusters.df if self.clusters else None, self.residual_df)


def json_schema() -> dict[str, Any]:
    """The published schema."""
    return {"$schema": SCHEMA_DIALECT, **Document.model_json_schema()}
