"""The job: its keys, their types and their defaults. `subfit.job.validation.parse_job` builds one."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)
from pydantic_core import PydanticKnownError

from subfit.arrays import Label
from subfit.design.formula.response import CBIND
from subfit.estimators import Criterion, Method
from subfit.families import FAMILIES, Family
from subfit.families.base import Required
from subfit.limits import MAX_COMPONENTS, MAX_STARTS
from subfit_io.storage.location import redact

T = TypeVar("T")
Key = tuple[str, ...]
"""The way to a value in a job, such as ("data", "csv", "decimal")."""


def _number(value: object) -> object:
    """Numbers arrive from a job file as text. A count may be written 1e5 or 100_000."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for parse in (int, float):
            with suppress(ValueError):
                return parse(value)
        raise ValueError("should be a number written like 0.05, 20000 or 2e4")
    return value


def _whole(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", value):
        raise ValueError("should have no point, which could mark thousands or decimals")
    return _number(value)


def _few_starts(starts: int) -> int:
    if starts > MAX_STARTS:
        raise ValueError(f"should be at most {MAX_STARTS:,}, which is the limit")
    return starts


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _sum(value: object) -> object:
    """A list of terms is their sum."""
    terms = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return " + ".join(value) if isinstance(value, list) and terms else value


def _values(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _words(value: object) -> object:
    """A file's code for a missing value may be a number, such as -999."""
    return [str(each) if type(each) in (int, float) else each for each in _values(value)]


def _label(value: object) -> object:
    if not isinstance(value, str | int | float):
        raise ValueError("should be a label: text, a number or a Boolean (put the text null in quotes)")
    return value


def _family(name: object) -> object:
    if not (isinstance(name, str) and name in FAMILIES):
        raise PydanticKnownError("literal_error", {"expected": ", ".join(map(repr, FAMILIES))})
    return name


_Family = Annotated[
    str, BeforeValidator(_family), Field(json_schema_extra=lambda schema: schema.update(enum=list(FAMILIES)))
]
Extra = Literal["effects", "equal_slopes", "influence", "calibration"]

_Label = Annotated[Label, BeforeValidator(_label)]
_Text = Annotated[str, Field(min_length=1)]
Location = Annotated[_Text, PlainSerializer(redact, return_type=str)]
_Several = Annotated[list[T], BeforeValidator(_listed)]
_Count = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(_whole)]
_Size = Annotated[int, Field(ge=1, le=MAX_COMPONENTS), BeforeValidator(_whole)]
_Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
_Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
_Factors = Annotated[
    dict[str, _Label | None],
    BeforeValidator(lambda v: dict.fromkeys(map(str, v)) if isinstance(v, list) else v),
]
_Shared = Annotated[
    Literal["all", "none"] | list[_Text], BeforeValidator(lambda v: v if v in ("all", "none") else _listed(v))
]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }


class Csv(Section):
    delimiter: _Text | None = None
    decimal: Literal[".", ","] | None = None
    encoding: _Text | None = None
    missing: Annotated[list[str], BeforeValidator(_words)] | None = None
    skip_rows: Annotated[int, Field(ge=0, le=10**6), BeforeValidator(_whole)] | None = None
    text: _Several[_Text] = []
    numbers: _Several[_Text] = []


class Data(Section):
    path: Location | Annotated[list[Location], Field(min_length=1)] | None = None
    filter: _Text | None = None
    complete: _Several[_Text] | None = None
    max_missing: _Share = 1.0
    absent_chunks: Literal["error", "fill"] = "error"
    csv: Csv | None = None

    def options(self) -> dict[str, Any]:
        """How the data are read, as keywords of `open_source`."""
        csv = self.csv.model_dump(exclude_defaults=True) if self.csv else {}
        return {"absent_chunks": self.absent_chunks, "csv": csv}


class Model(Section):
    family: _Family
    formula: _Text
    link: _Text | None = None
    trials: _Text | None = None
    levels: Annotated[list[_Label], Field(min_length=2)] | None = None
    reference: _Label | None = None
    direction: Literal["higher", "lower"] | None = None
    factors: _Factors = {}
    shared: _Shared | None = None
    extra_terms: dict[_Label, _Several[_Text]] | None = None
    components: _Size | Annotated[list[_Size], Field(min_length=1)] | None = None
    component_family: _Text | None = None
    membership: Annotated[_Text, BeforeValidator(_sum)] | None = None
    frequency_weights: _Text | None = None
    sampling_weights: _Text | None = None
    by: _Text | None = None

    @property
    def likelihood(self) -> type[Family]:
        return FAMILIES[self.family].variant(dict(self) | {"trials": self.counts_successes})

    @property
    def counts_successes(self) -> bool:
        return bool(self.trials or CBIND.match(self.formula))

    @property
    def weights_key(self) -> str:
        return "frequency_weights" if self.frequency_weights else "sampling_weights"

    @property
    def weights(self) -> str | None:
        """The weight column, of either kind."""
        return self.frequency_weights or self.sampling_weights


class Estimator(Section):
    method: Method = "corrected"
    pilot_size: _Count | None = None
    sample_size: _Count | None = None
    tolerance: _Positive | None = None
    criterion: Criterion | None = None
    sampling: Literal["poisson", "replacement"] | None = None
    uniform_share: _Share | None = None
    sketch_rows: _Count | None = None
    projection_dim: _Count | None = None
    max_influence: Annotated[_Positive | None, BeforeValidator(lambda v: None if v == "off" else v)] = None
    save_sample: Location | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole)] = 0
    starts: Annotated[_Count, AfterValidator(_few_starts)] | None = None
    max_passes: _Count | None = None


class Margins(Section):
    at: dict[str, Annotated[list[_Label], Field(min_length=1), BeforeValidator(_values)]] = {}
    by: _Several[_Text] = []


class Inference(Section):
    errors: Literal["model", "robust"] = "model"
    level: Annotated[float, Field(gt=0, lt=1), BeforeValidator(_number)] = 0.95
    extras: _Several[Extra] = []
    clusters: _Several[_Text] = []
    strata: _Text | None = None
    margins: Annotated[list[Margins], BeforeValidator(_values)] = []

    @property
    def design_columns(self) -> tuple[str, ...]:
        return (*self.clusters, *([self.strata] if self.strata else []))


class Compute(Section):
    workers: Annotated[int, Field(ge=1, le=4096), BeforeValidator(_whole)] | None = None
    scheduler: Location | None = None


class Job(Section):
    """Keys of another family or method are null. Locations are written without credentials."""

    data: Data = Field(default_factory=Data)
    model: Model
    estimator: Estimator = Field(default_factory=Estimator)
    inference: Inference = Field(default_factory=Inference)
    compute: Compute = Field(default_factory=Compute)
    output: Location | None = None

    def replace(self, section: str, **keys: object) -> "Job":
        """A copy with some keys of one section changed. The new values are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=keys)})


SECTIONS: dict[str, type[Section]] = {
    "data": Data,
    "model": Model,
    "estimator": Estimator,
    "inference": Inference,
    "compute": Compute,
}
SECTION_OF = {key: name for name, section in SECTIONS.items() for key in section.model_fields}
"""Key names are unique across sections, which is what lets `subfit.fit` take them flat."""

UNIFORM_SHARE = 0.2
METHOD_KEYS: dict[str, dict[str, object]] = {
    "corrected": {
        "sample_size": None,
        "uniform_share": UNIFORM_SHARE,
        "save_sample": None,
        "tolerance": 0.05,
    },
    "two_step": {
        "sample_size": Required("the expected number of sampled rows"),
        "uniform_share": UNIFORM_SHARE,
        "save_sample": None,
        "criterion": "fmv_rs",
        "sampling": "poisson",
        "sketch_rows": None,
        "projection_dim": 10,
        "max_influence": None,
    },
    "exact": {},
}
"""The keys that only some methods have, with each one's defaults, as `Family.keys` has for a family."""
