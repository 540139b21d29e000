"""The studies' records as Markdown tables and plots, beside the published figures."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.studies.models import CASES, MODELS
from benchmarks.studies.simulations import CRITERIA, MIXTURE_SIZES, SIZES

TABLE_1 = {
    0.5: {
        "mv": (0.023, 0.014, 0.010, 0.008),
        "mvc": (0.024, 0.016, 0.011, 0.009),
        "mv_beta": (0.023, 0.015, 0.011, 0.008),
    },
    0.8: {
        "mv": (0.032, 0.019, 0.013, 0.010),
        "mvc": (0.036, 0.022, 0.015, 0.012),
        "mv_beta": (0.032, 0.018, 0.013, 0.010),
    },
}
"""Lee, Schifano and Wang's summed empirical variances, by first proportion and criterion, for each n."""
METHODS = [*CRITERIA, "replacement", "corrected"]
COLOURS = dict(zip([*METHODS, "mv_beta"], ["C7", "C1", "C0", "C2", "C4", "C5", "C3", "C9"], strict=True))


def write(name: str, records: pd.DataFrame, folder: Path) -> str:
    """Save the study's plots in the folder, and return its tables."""
    tables = REPORTS.get(name, lambda records, _: {"": records})(records, folder)
    return "\n\n".join(f"{title}\n\n{_markdown(table)}".strip() for title, table in tables.items())


def _mixture(records: pd.DataFrame, folder: Path) -> dict[str, pd.DataFrame]:
    published = {
        (share, name, n): value
        for share, criteria in TABLE_1.items()
        for name, values in criteria.items()
        for n, value in zip(MIXTURE_SIZES, values, strict=True)
    }
    table = records.join(pd.Series(published, name="published"), on=["share", "method", "n"])
    table["empirical / published"] = table.empirical / table.published
    table["estimated / empirical"] = table.estimated / table.empirical
    figure = Figure((9, 3.6), layout="constrained")
    for axes, (share, part) in zip(figure.subplots(1, 2), table.groupby("share"), strict=True):
        _lines(
            axes, part[part.method != "corrected"], "n", "empirical", f"p1 = {share}; crosses are published"
        )
        axes.scatter(part.n, part.published, c=part.method.map(COLOURS).tolist(), marker="x")
    _save(figure, folder / "mixture.png", "summed variance")
    return {"": table.rename(columns={"share": "p1"})}


def _multinomial(records: pd.DataFrame, folder: Path) -> dict[str, pd.DataFrame]:
    usual, largest = records[records.rho == 0.2], records[records.n == max(SIZES)]
    figure = Figure((12, 10), layout="constrained")
    for row, model in zip(figure.subplots(len(MODELS), len(CASES)), MODELS, strict=True):
        for axes, (case, label) in zip(row, CASES.items(), strict=True):
            _lines(
                axes, usual[(usual.model == model) & (usual.case == case)], "n", "mse", f"{model}: {label}"
            )
    _save(figure, folder / "multinomial.png", "MSE")
    by_cell = largest[largest.rho == 0.2].groupby(["model", "case", "method"])
    failed = records.groupby(["model", "case", "method", "n"], as_index=False).failed.agg(["sum", "size"])
    by_share = largest[(largest.case == 1) & (largest.method == "mv")].groupby(["model", "rho"])
    return {
        "MSE at n = 1600": by_cell.mse.mean().unstack()[METHODS].reset_index(),
        "Coverage at n = 1600": by_cell.coverage.mean().unstack()[METHODS].reset_index(),
        "Failed fits": failed[failed["sum"] > 0].rename(columns={"sum": "failed", "size": "of"}),
        "MSE of mv by rho": by_share.mse.mean().unstack().reset_index(),
    }


def _rows(records: pd.DataFrame, folder: Path) -> dict[str, pd.DataFrame]:
    figure = Figure((12, 3.2), layout="constrained")
    for axes, model in zip(figure.subplots(1, len(MODELS)), MODELS, strict=True):
        _lines(axes, records[records.model == model], "N", "mse", model)
        axes.set_xscale("log", base=2)
    _save(figure, folder / "rows.png", "MSE")
    table = records.groupby(["model", "N"]).failed.sum().to_frame()
    return {"": records.pivot_table("mse", ["model", "N"], "method").join(table).reset_index()}


def _clean(records: pd.DataFrame, _: Path) -> dict[str, pd.DataFrame]:
    counts = records.groupby("case")["left out"].agg(["size", "sum", "max"]).reset_index()
    return {"": counts.rename(columns={"size": "fits", "sum": "rows left out", "max": "most in one fit"})}


REPORTS: dict[str, Callable[[pd.DataFrame, Path], dict[str, pd.DataFrame]]] = {
    "mixture": _mixture,
    "multinomial": _multinomial,
    "rows": _rows,
    "clean": _clean,
}


def _lines(axes: Axes, records: pd.DataFrame, across: str, value: str, title: str) -> None:
    for method, part in records.groupby("method"):
        axes.plot(
            part.groupby(across)[value].mean(), "o-", markersize=3, color=COLOURS[str(method)], label=method
        )
    axes.set(title=title, xlabel=across, yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())


def _save(figure: Figure, path: Path, label: str) -> None:
    figure.supylabel(label)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(METHODS))
    figure.savefig(path, dpi=80)


def _markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return "" if pd.isna(value) else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) and value > 5000 else str(value)

    lines = [list(table.columns), ["---"] * table.shape[1], *table.astype(object).to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)
