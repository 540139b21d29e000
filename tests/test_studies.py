"""Small seeded versions of the studies in benchmarks/studies."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import subfit
from benchmarks.studies import robustness
from benchmarks.studies.__main__ import main
from benchmarks.studies.models import MODELS, population
from benchmarks.studies.report import TABLE_1
from benchmarks.studies.simulations import CRITERIA, mixture, multinomial
from benchmarks.studies.trial import Trial
from subfit.execution.opening import open_scheduler
from tests.support import column


@pytest.mark.parametrize("sampling", ["poisson", "replacement"])
def test_a_trial_gives_the_answers_of_a_whole_fit(sampling):
    people = population("cumulative", 3, 2**13)
    table, keys = people.table(0), {**people.keys, "pilot_size": 400, "seed": 5}
    with open_scheduler(None, 1) as scheduler:
        trial = Trial(table, keys, scheduler)
        for name in CRITERIA:
            outcome = trial.two_step(name, 900, replacement=sampling == "replacement")
            result = subfit.fit(
                table, method="two_step", criterion=name, sampling=sampling, sample_size=900, **keys
            )
            np.testing.assert_allclose(outcome.estimate, column(result, "estimate"), rtol=1e-8)
            np.testing.assert_allclose(outcome.variance, column(result, "std_error") ** 2, rtol=1e-8)


def test_mixture_variances_are_near_table_1():
    cells = pd.DataFrame(mixture(0.8, 20, [1000])).set_index("method")
    for name in ("mv", "mvc", "mv_beta"):
        published = TABLE_1[0.8][name][1]
        assert cells.estimated[name] == pytest.approx(published, rel=0.15)
        # From 20 replications, a sum of variances has a standard error of about 15%.
        assert cells.empirical[name] == pytest.approx(published, rel=0.45)
    assert cells.estimated["mv"] < 0.75 * cells.estimated["uniform"]
    assert not cells.failed.any()


@pytest.mark.parametrize("model", MODELS)
def test_intervals_cover_and_mv_beats_uniform(model):
    records = multinomial(model, 1, 16, rows=2**14, sizes=[1600], criteria=["uniform", "mv", "fmv_rs"])
    cells = pd.DataFrame(records).groupby("method")[["mse", "coverage", "failed"]].mean()
    assert cells.coverage[["mv", "fmv_rs", "replacement"]].between(0.89, 0.99).all()
    assert cells.mse["mv"] < (0.6 if model == "S3.17" else 1) * cells.mse["uniform"]
    assert not cells.failed.drop("corrected").any()


def test_a_misspecified_fit_centres_on_the_full_data_mle():
    for cell in list(robustness.misspecified(25, 2**14))[:2]:
        assert cell["largest mean gap"] < 0.7 * cell["spread"]
        assert cell["spread"] == pytest.approx(cell["reported spread"], rel=0.3)


def test_the_command_reports_that_max_influence_recovers_the_clean_fit(tmp_path):
    run = CliRunner().invoke(main, ["outliers", "--replications", "10", "--out", str(tmp_path)])
    assert "| mv, max_influence: 1 |" in run.output
    cells = pd.read_csv(tmp_path / "outliers.csv", index_col="fit")
    errors, screened = cells["MSE from the clean MLE"], cells.loc["mv, max_influence: 1"]
    assert errors[screened.name] < 1.5 * errors["mv, clean data"] < errors["mv"] / 3
    assert (screened["planted rows left out"], screened["others left out"]) == (robustness.OUTLIERS, 0)
