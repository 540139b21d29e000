"""The benchmark's figures as a Markdown table, and as a plot of accuracy against time."""

from pathlib import Path
from typing import Any

COLUMNS = {
    "Process (s)": ("seconds", ".2f"),
    "Against subfit": ("ratio", ".1f"),
    "Fit (s)": ("fit_seconds", ".2f"),
    "Peak MB": ("megabytes", ",.0f"),
    "Passes": ("passes", ".2f"),
    "Distance (SE)": ("distance", ".3f"),
    "SE gap": ("error_gap", ".1%"),
}
HEADER = f"| Workload | Rows | Tool | {' | '.join(COLUMNS)} |\n|---|--:|---|{'--:|' * len(COLUMNS)}"
FLOOR = 1e-3
"""Closer than this many standard errors is drawn at this height."""


def table_row(record: dict[str, Any]) -> str:
    cells = ["" if record[key] is None else format(record[key], spec) for key, spec in COLUMNS.values()]
    tool = record["name"] + (f" ({record['note']})" if record["note"] else "")
    return f"| {record['workload']} | {record['rows']:,} | {tool} | {' | '.join(cells)} |"


def plot(records: list[dict[str, Any]], image: Path) -> None:
    """The first workload, at its full size."""
    from matplotlib.figure import Figure

    first = records[0]
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for number, record in enumerate(records):
        if (record["workload"], record["rows"]) != (first["workload"], first["rows"]) or record[
            "distance"
        ] is None:
            continue
        point = record["seconds"], max(record["distance"], FLOOR)
        axes.plot(*point, "o", color="C0" if record["name"].startswith("subfit") else "C1")
        label = record["name"].removeprefix("subfit two_step ").replace(" ", "\n", 1)
        above = number % 2 == 0
        axes.annotate(
            label,
            point,
            (0, 6 if above else -6),
            textcoords="offset points",
            size=9,
            ha="center",
            va="bottom" if above else "top",
        )
    axes.axhline(0.2, color="grey", linestyle=":")
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="Whole process (seconds)",
        ylabel="Largest distance from the MLE (standard errors)",
        title=f"{first['workload']}, {first['rows']:,} rows (dotted: the accuracy target)",
    )
    axes.margins(x=0.25, y=0.1)
    figure.savefig(image, dpi=130)
