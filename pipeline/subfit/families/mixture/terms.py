"""A mixture's compiled terms, composed from its components'.

Component a has the log density l, score s and curvature c. With p its prior and m its posterior,

    log density = log sum_a p exp(l),   scores: S = m s for its predictors, and m - p for its logit.

The curvature is u u' for the whole score u, less the posterior mean of the same for each component alone,
plus the posterior mean of each component's own. So between a's own predictors it is S S' + m (c - s s').

The settings are K; 1 if the logits vary by row; and what the components need. Of the scratch, the first K
rows hold l and then m, and the next K hold p.
"""

import numpy as np

from subfit.arrays import Floats
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.compiled.special import HALF_LOG_TWO_PI, factorial_rest
from subfit.families.base import Terms
from subfit.families.binomial import binomial_density, binomial_rest
from subfit.families.links import LOGIT, LOWER, UPPER, tails
from subfit.families.poisson import OVERSHOOT, poisson_density

LOG_BOUND = SAFE_EXPONENT / 3
"""On the constants, so that a product of several is finite."""


@compiled
def normal_terms(terms: Terms, settings: Floats) -> None:
    """With standardized residuals z, a component's scores are z / sigma and z^2 - 1."""
    size, per_unit = int(settings[0]), 1 / settings[2]
    member, residual, precision = terms.scratch, terms.scratch[2 * size + 3 :], terms.scratch[2 * size + 2]
    for a in range(size):
        log_sigma = min(max(terms.eta[size + a, 0], -LOG_BOUND), LOG_BOUND)
        precision[a] = per_sigma = exp(-log_sigma)
        height = log(per_unit) - log_sigma - HALF_LOG_TWO_PI
        for i in range(TILE):
            z = (terms.response[i] * per_unit - terms.eta[a, i]) * per_sigma
            residual[a, i], member[a, i] = z, height - z * z / 2
    _mix(terms, settings)
    for a in range(size):
        per_sigma = precision[a]
        for i in range(TILE):
            m, z = member[a, i], residual[a, i]
            mean, scale = m * z * per_sigma, m * (z * z - 1)
            terms.score[a, i], terms.score[size + a, i] = mean, scale
            terms.diagonal[a, i] = mean * mean - scale * per_sigma * per_sigma
            terms.diagonal[size + a, i] = scale * (scale - z * z + 3) + 2 * m
    _couple(terms, settings)
    for a in range(size if len(terms.coupling) else 0):  # a mean with its own log sigma
        out = terms.coupling[a * (2 * len(terms.eta) - a - 1) // 2 + size - 1]
        for i in range(TILE):
            out[i] += terms.score[a, i] * (3 - residual[a, i] * residual[a, i])


@compiled
def poisson_terms(terms: Terms, settings: Floats) -> None:
    """The last setting is the typical count. A row is impossible if every component overshoots it."""
    size, count = int(settings[0]), terms.response
    rest = terms.scratch[2 * size]
    factorial_rest(count, rest, terms.scratch[2 * size + 1 :])
    for i in range(TILE):
        terms.impossible[i] = 1
    for a in range(size):
        mean, typical = terms.diagonal[a], settings[2]
        poisson_density(count, terms.eta[a], rest, mean, terms.scratch[a])
        for i in range(TILE):
            most = OVERSHOOT * (1 + max(count[i], typical))
            terms.impossible[i], mean[i] = terms.impossible[i] * (mean[i] > most), min(mean[i], most)
            terms.score[a, i] = count[i] - mean[i]
    _compose(terms, settings)


@compiled
def binomial_terms(terms: Terms, settings: Floats) -> None:
    size, trials = int(settings[0]), terms.trials
    own = terms.scratch[2 * size :]
    successes, failures, rest, found, scratch = own[0], own[1], own[2], own[3:9], own[9:]
    for i in range(TILE):
        successes[i], failures[i] = trials[i] * terms.response[i], trials[i] * (1 - terms.response[i])
    binomial_rest(successes, failures, rest, found)
    for a in range(size):
        tails(float(LOGIT), terms.eta[a], found)
        binomial_density(successes, failures, found, rest, terms.scratch[a], scratch)
        for i in range(TILE):
            terms.score[a, i] = successes[i] * found[LOWER + 1, i] - failures[i] * found[UPPER + 1, i]
            terms.diagonal[a, i] = successes[i] * found[LOWER + 2, i] + failures[i] * found[UPPER + 2, i]
    _compose(terms, settings)


@compiled
def _compose(terms: Terms, settings: Floats) -> None:
    """For components of one predictor, whose own scores and curvatures are in the mixture's places."""
    _mix(terms, settings)
    for a in range(int(settings[0])):
        for i in range(TILE):
            m, own = terms.scratch[a, i], terms.score[a, i]
            terms.score[a, i] = m * own
            terms.diagonal[a, i] = m * (terms.diagonal[a, i] - (1 - m) * own * own)
    _couple(terms, settings)


@compiled
def _mix(terms: Terms, settings: Floats) -> None:
    """Writes m, p, the log density and the logits' terms. It takes two more rows of scratch."""
    size, varying = int(settings[0]), int(settings[1])
    member, prior, spare = terms.scratch[:size], terms.scratch[size : 2 * size], terms.scratch[2 * size :]
    first, base, odds = len(terms.eta) - size + 1 - varying, 0 if varying else size - 1, 0.0
    if varying:
        for a in range(size):
            for i in range(TILE):
                logit = 0.0 if a == base else terms.eta[first + a, i]
                prior[a, i], member[a, i] = logit, member[a, i] + logit
        _normalize(prior, spare[1], spare[0])
    else:
        for a in range(size):
            logit = 0.0 if a == base else min(max(terms.eta[first + a, 0], -LOG_BOUND), LOG_BOUND)
            prior[a, 0], odds = exp(logit), odds + exp(logit)
            for i in range(TILE):
                member[a, i] += logit
        for a in range(size):
            proportion = prior[a, 0] / odds
            for i in range(TILE):
                prior[a, i] = proportion
        odds = log(odds)
        for i in range(TILE):
            spare[1, i] = odds
    _normalize(member, terms.log_density, spare[0])
    for i in range(TILE):
        terms.log_density[i] -= spare[1, i]
    for a in range(varying, size - 1 + varying):
        score, diagonal = terms.score[first + a], terms.diagonal[first + a]
        for i in range(TILE):
            m, p = member[a, i], prior[a, i]
            score[i], diagonal[i] = m - p, p * (1 - p) - m * (1 - m)


@compiled
def _normalize(logs: Floats, log_sum: Floats, total: Floats) -> None:
    """Turns logarithms into shares of their sum, whose logarithm it writes."""
    for i in range(TILE):
        log_sum[i], total[i] = -np.inf, 0
    for a in range(len(logs)):
        for i in range(TILE):
            log_sum[i] = max(log_sum[i], logs[a, i])
    for a in range(len(logs)):
        for i in range(TILE):
            share = exp(logs[a, i] - log_sum[i])
            logs[a, i], total[i] = share, total[i] + share
    for i in range(TILE):
        log_sum[i], total[i] = log_sum[i] + log(total[i]), 1 / total[i]
    for a in range(len(logs)):
        for i in range(TILE):
            logs[a, i] *= total[i]


@compiled
def _couple(terms: Terms, settings: Floats) -> None:
    """All of the couplings, but for m (c - s s') between one component's predictors."""
    size, varying, score, pair = int(settings[0]), int(settings[1]), terms.score, 0
    member, prior, first = terms.scratch, terms.scratch[size:], len(score) - size + 1
    for j in range(len(score) if len(terms.coupling) else 0):
        for k in range(j + 1, len(score)):
            a, b, out, pair = j % size, k % size + varying, terms.coupling[pair], pair + 1
            if j >= first:
                a += varying
                for i in range(TILE):
                    out[i] = member[a, i] * member[b, i] - prior[a, i] * prior[b, i]
            elif k >= first:
                same = 1.0 * (a == b)
                for i in range(TILE):
                    out[i] = score[j, i] * (member[b, i] - same)
            else:
                for i in range(TILE):
                    out[i] = score[j, i] * score[k, i]
