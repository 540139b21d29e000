"""What to say of the words that people bring from statsmodels, R and scikit-learn. None is a synonym."""

import re
from collections.abc import Mapping

from subfit.families import FAMILIES
from subfit_io.names import nearest

_ERRORS = "Set errors to robust for the HC0 sandwich, or name a column in clusters for clustered errors."
_FAMILY_ADVICE = {
    "logit logistic binary bernoulli logisticregression": (
        "For two outcomes use family binomial; for more, baseline (unordered) or cumulative (ordered)."
    ),
    "probit cloglog loglog cauchit": "That is a link. Give it as link, with family binomial or cumulative.",
    "multinomial multinom mnlogit mlogit multinomiallogit softmax nominal categorical multiclass": (
        "The multinomial logit is family baseline."
    ),
    "ordinal ordered orderedlogit orderedmodel ologit polr clm propodds proportionalodds": (
        "The proportional-odds model is family cumulative. Other ordinal ones are adjacent and continuation."
    ),
    "orderedprobit oprobit": "Use family cumulative, with link probit.",
    "acat": "Use family adjacent.",
    "sratio cratio sequential": "Use family continuation.",
    "gaussianmixture normalmixture gmm gmr flexmix fmm latentclass": (
        "Use family mixture, and give the number of components."
    ),
    "ols lm linear normal": "Linear regression is family gaussian.",
    "negbin negativebinomial nb nbinom glmnb": "Use family negative_binomial.",
    "quasibinomial": "Use family binomial, and set errors to robust.",
    "quasipoisson": "Use family poisson, and set errors to robust.",
}
_KEY_ADVICE = {
    "weights weight w sample_weight sample_weights": (
        "Say which kind the column holds: frequency_weights if it counts how often each row occurred, or "
        "sampling_weights for survey weights. Their standard errors differ."
    ),
    "freq_weights fweights fweight": "Name the column in frequency_weights.",
    "pweights pweight probs survey_weights": "Name the column in sampling_weights.",
    "var_weights aweights class_weight": (
        "A row's weight is a column, named in frequency_weights (counts) or sampling_weights (a survey's)."
    ),
    "cov_type cov_kwds vcov vce se robust": _ERRORS,
    "cluster groups ids id psu": "For clustered errors, name the column in clusters.",
    "subset where query": 'Choose rows with filter, as in "month <= 6".',
    "na_action na.action dropna missing": (
        "Rows that lack a value are dropped and counted; max_missing limits their share. "
        "The words that mean missing in a CSV file go in csv's own key missing."
    ),
    "offset exposure": "Write it in the formula, as in y ~ x + offset(np.log(exposure)).",
    "fit_intercept intercept hasconst": "The formula has an intercept, unless it says y ~ 0 + x.",
    "penalty c alpha l1_ratio lambda lambda_": (
        "subfit fits by maximum likelihood, with no penalty. The intervals' confidence level is level."
    ),
    "conf_level conf.level": "Use level, as in 0.95.",
    "maxiter max_iter maxit": "max_passes limits the passes over the data.",
    "tol epsilon": "Use tolerance, which is in standard errors, or set method to exact.",
    "solver optimizer": "The method is corrected, exact or two_step. Each chooses its own steps.",
    "random_state": "Use seed.",
    "n_jobs threads nthreads cores": "Use workers.",
    "n_components k": "Use components.",
    "n_init nrep": "Use starts.",
    "distr": "Use link.",
    "multi_class": _FAMILY_ADVICE["logit logistic binary bernoulli logisticregression"],
    "parallel nominal": "List the terms that have one slope for all categories in shared.",
    "ref reflevel base": "Use reference for the response's class, and factors for a predictor's base level.",
    "contrasts categorical": "Use factors, which gives each factor's base level.",
    "start start_params": "subfit finds its own starting values. Remove it.",
    "disp verbose trace hess": "Remove it: a fit prints nothing, and always has standard errors.",
    "endog exog x y": "Give one table with all the columns, and a formula such as y ~ x + g.",
    "sep": "Use csv's own key delimiter.",
    "dec": "Use csv's own key decimal.",
    "na_values na.strings": "Use csv's own key missing.",
    "skiprows skip": "Use csv's own key skip_rows.",
}
_VALUE_ADVICE = {
    "errors": {"hc0 hc1 hc2 hc3 hetero sandwich cluster clustered crv1 nonrobust iid": _ERRORS},
    "method": {
        "newton bfgs lbfgs irls nm ncg cg mle ml": "For the full-data maximum to full precision, use exact."
    },
}


def about_key(key: str) -> str | None:
    return _find(key.lower(), _KEY_ADVICE)


def about_value(key: str, value: object) -> str | None:
    return _find(str(value).lower(), _VALUE_ADVICE.get(key, {}))


def about_family(given: object) -> str:
    """For a name that is no family's, a call as R writes it, or another library's object."""
    name = given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    word = re.sub(r"[^a-z]", "", name.lower().partition("(")[0])
    if word in FAMILIES:
        return f"Did you mean {word!r}? Give the name alone, as text. A link has its own key."
    return _find(word, _FAMILY_ADVICE) or nearest(name, FAMILIES)


def choosing_a_family() -> str:
    return (
        f"The choices are {', '.join(FAMILIES)}. Use binomial for two outcomes, baseline for more, and "
        "cumulative if they are ordered."
    )


def _find(word: str, advice: Mapping[str, str]) -> str | None:
    return next((sentence for words, sentence in advice.items() if word in words.split()), None)
