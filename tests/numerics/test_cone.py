"""Cones and linear relations, against linear programmes and QR."""

import numpy as np
import pytest
from scipy.optimize import linprog

from subfit.numerics.cone import find_cone
from subfit.numerics.linear import relations


@pytest.mark.parametrize("seed", range(40))
def test_the_edges_span_exactly_the_cone(seed):
    random = np.random.default_rng(seed)
    width = random.integers(1, 7)
    rows = random.integers(-2, 3, (random.integers(1, 14), width)) * 1.0
    rows *= np.where((rows.sum(axis=1) < 0) & (random.random(len(rows)) < 0.9), -1, 1)[:, None]
    cone = find_cone(rows, random.normal(size=width))
    assert cone.complete
    assert (rows @ cone.edges > -1e-12).all()
    for aim in [*rows, *random.normal(size=(10, width))]:
        rises = -linprog(-aim, -rows, np.zeros(len(rows)), bounds=(-1, 1)).fun > 1e-9
        assert (aim @ cone.edges > 1e-9).any() == rises
    assert ((rows @ cone.centre > 1e-9) == (rows @ cone.edges > 1e-9).any(axis=1)).all()


@pytest.mark.parametrize("width", [5, 150])
def test_relations_are_found_in_order(width):
    random = np.random.default_rng(width)
    x = random.normal(size=(400, width))
    dependent = np.arange(width) % 3 == 2
    for k in np.flatnonzero(dependent):
        x[:, k] = x[:, :k] @ random.normal(size=k) * (k != 2)
    x *= 10 ** random.uniform(-6, 6, width)
    kept, found = relations(x.T @ x)
    assert (kept == ~dependent).all()
    assert (found[:, dependent] == np.eye(dependent.sum())).all()
    assert (np.abs(x @ found.T) <= 1e-9 * np.abs(x) @ np.abs(found.T)).all()


@pytest.mark.parametrize("margin", [1e-4, 1e-7])
def test_a_tiny_margin_beside_ties_is_strict(margin):
    cone = find_cone(np.array([[1, 0, 0], [-1, 0, 0], [1, margin, 0], [0, 1, 1]]), np.zeros(3))
    assert cone.span.shape == (3, 2)
    assert cone.centre[0] == 0 and cone.centre[1] > 0
