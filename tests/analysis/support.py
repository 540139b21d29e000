"""Data that the tests of predictions, extras and reports share."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import subfit
from tests.support import DELAYS, FLIGHTS

SHARING = {"baseline": "none", "cumulative": "all", "adjacent": ["hour"], "continuation": ["hour"]}


@cache
def flights():
    """Every 40th flight, with made-up survey weights."""
    frame = pd.read_parquet(FLIGHTS).dropna().iloc[::40].reset_index(drop=True)
    return frame.assign(weight=1 + frame.month % 4 + frame.distance / 1000)


def answer(name):
    """What R gives on `flights()`; see answers.R."""
    return np.array(json.loads(Path(__file__).with_name("answers.json").read_text())[name])


def fit_flights(family, formula="delay ~ hour + np.log(distance) * origin", **keys):
    keys = {"levels": DELAYS, "shared": SHARING[family], "method": "exact", **keys}
    return subfit.fit(flights(), formula, family=family, **keys)


def ordinal(rows, seed=0):
    """A response of 0 to 3 with proportional odds in x, z, g and flag."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.uniform(1, 3, rows),
            "g": rng.choice(list("abcdefgh"), rows),
            "flag": rng.random(rows) < 0.4,
        }
    )
    latent = (
        frame.x - 0.5 * (frame.z - 2) + 0.5 * (frame.g == "b") + 0.3 * frame.flag + rng.logistic(size=rows)
    )
    return frame.assign(y=np.digitize(latent, [-1, 0.2, 1.3]))


def mixed(rows, seed=0):
    """Two regressions, in shares of 0.3 and 0.7."""
    rng, frame = np.random.default_rng(seed + 1), ordinal(rows, seed)
    means = np.where(rng.random(rows) < 0.3, 9 + 2 * frame.x * frame.z, frame.flag - frame.x)
    return frame.assign(y=100 * (means + rng.normal(size=rows)))


def with_estimates(result, estimates):
    document = result.document
    moved = [
        c.model_copy(update={"estimate": e}) for c, e in zip(document.coefficients, estimates, strict=True)
    ]
    return subfit.Result(document.model_copy(update={"coefficients": moved, "working": None}))
