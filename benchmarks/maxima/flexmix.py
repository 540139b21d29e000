"""flexmix's solutions, which are kept on disk because they take far longer than subfit's."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm

STARTS = 20


def solutions(x: np.ndarray, y: np.ndarray, size: int, cache: Path) -> np.ndarray:
    """(starts, K, p + 2): each component's coefficients, sigma and proportion. `x` is (n, p)."""
    values = np.vstack([y, x.T]).tobytes()
    saved = cache / f"{hashlib.sha256(values).hexdigest()[:16]}-{size}.txt"
    if not saved.exists():
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(values)
            script = Path(__file__).with_suffix(".R")
            command = ["Rscript", script, file.name, *map(str, (x.shape[1] + 1, size, STARTS))]
            printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        cache.mkdir(parents=True, exist_ok=True)
        saved.write_text(printed.replace("NA", "0"))
    return np.array(saved.read_text().split(), float).reshape(-1, size, x.shape[1] + 2)


def assess(x: np.ndarray, y: np.ndarray, solution: np.ndarray) -> tuple[float, bool]:
    """The plain log-likelihood, and whether the components pass the rules on rows in docs/mixtures.md."""
    (rows, width), sigma, proportion = x.shape, solution[:, -2], solution[:, -1]
    joint = norm.logpdf(y[:, None], x @ solution[:, :-2].T, sigma) + np.log(proportion)
    log_density = logsumexp(joint, axis=1)
    member = np.exp(joint - log_density[:, None])
    held = member.sum(axis=0)
    without = [logsumexp(np.delete(joint, k, 1), axis=1) - np.log1p(-p) for k, p in enumerate(proportion)]
    contribution = (log_density - without).sum(axis=1)
    narrow = sigma < 0.1 * np.exp(np.log(sigma) @ held / rows)
    believed = (held.round() >= 2 * width + 10) & (contribution >= (width + 1) * np.log(rows))
    for k in np.flatnonzero(narrow):
        believed[k] &= not _heaped(y[member[:, k] > 0.5], sigma[k], width)
    regular = (held.round() >= width + 2) & (sigma > 1e-8 * y.std()) & (believed | ~narrow)
    return float(log_density.sum()), bool(regular.all())


def _heaped(y: np.ndarray, sigma: float, most: int) -> bool:
    values, counts = np.unique(y, return_counts=True)
    near = (np.abs(values[:, None] - values) < 2 * sigma) @ counts
    return bool(2 * np.sort(counts[2 * counts > near])[-most:].sum() > len(y))
