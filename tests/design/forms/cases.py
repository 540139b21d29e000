"""The data and the formulas on which R is asked. `python -m tests.design.forms.cases` writes answers.json."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
ZONE = "America/New_York"


def _frame(rows, first, spread):
    """From a formula and not a generator, so that no release of NumPy changes it."""

    def uniform(prime):
        return ((np.arange(rows) + first) ** 2 * prime % 10_007 + 0.5) / 10_007

    x = 5 + spread * (uniform(1013) - 0.5) ** 3 + uniform(2027)
    z = np.log(uniform(3037) / (1 - uniform(3037)))
    g = np.array(["a", "b", "c  (d) ~ e"])[(3 * uniform(4049)).astype(int)]
    latent = np.sin(x) + z / 2 + (g == "b") + np.log(uniform(5051) / (1 - uniform(5051)))
    seconds = ((uniform(6067) - 0.5) * 4 * 365 * 86_400).astype(np.int64)
    return pd.DataFrame(
        {
            "y": (latent > 0).astype(int),
            "score": np.digitize(latent, [-1, 0, 1]) + 1,
            "x": x,
            "z": z,
            "g": g,
            "k": (4 * uniform(7069)).astype(int) * 2,
            "a b": uniform(8081),
            "far": 1e9 + 10 * uniform(9091),
            "zeros": np.maximum(0, z).round(1),
            "capped": np.minimum(z, 0.5),
            "gappy": np.where(uniform(1511) < 0.2, np.nan, z + uniform(2531)),
            "t": pd.to_datetime(seconds, unit="s", utc=True).tz_convert(ZONE),
            "day": pd.to_datetime(seconds // 86_400, unit="D").date,
        }
    )


FITTED = _frame(900, 1, 24)
NEW = _frame(12, 2000, 40).assign(
    gappy=np.linspace(-9, 9, 12), k=[0, 2, 4, 6] * 3, g=sorted(set(FITTED.g)) * 4
)
NEW.loc[:1, ["x", "z", "capped", "zeros"]] = [[0.5, -12, -12, -1], [11, 12, 0.5, 12]]

_LOCAL = f'as.POSIXlt(t, tz="{ZONE}")'
AS_IN_R = [
    *("y ~ factor(k) + sqrt(x)", "y ~ as.factor(k) * z", 'y ~ relevel(factor(g), ref="b")'),
    *("y ~ relevel(factor(k), 3)", "y ~ factor(k, levels=c(4, 0, 6, 2))", "y ~ factor(x > 5.5):z"),
    *("y ~ I(x^2) + I(-z^2 / 2^-1) + I(2 * x^0.5^2)", "y ~ pmin(x, 5) + ifelse(z > 0, z^2, 0) + atan(z)"),
    *('y ~ I(g == "a") + I(g == "c  (d) ~ e") * z', 'y ~ I(g %in% c("a", "b") & x > 5)'),
    *("y ~ I(x > 5 & z < 1 | k == 2)", 'y ~ I(!(g == "a") & !z > 0)'),
    *("I(score >= 3) ~ x + z", 'I(g != "b") ~ z', "I(x - z > 5) ~ z", "factor(y) ~ z"),
    *("y ~ scale(x) + scale(log(x)):g", "y ~ scale(z, scale=FALSE) + scale(x, center=F)", "y ~ scale(far)"),
    *("y ~ poly(x, 3)", "y ~ poly(z, degree=2) * g", "y ~ poly(x, 3, raw=TRUE)", "y ~ poly(far, 4)"),
    *("y ~ poly(k, 3)", "y ~ poly(x, 2):poly(z, 2)", "y ~ scale(gappy) + poly(z, 6)"),
    *("y ~ bs(x, df=6)", "y ~ bs(x)", "y ~ splines::bs(z, 4, degree=1)", "y ~ bs(x, df=6, degree=5)"),
    *("y ~ bs(x, knots=c(5, 6), degree=2)", "y ~ bs(x, df=5, Boundary.knots=c(4, 7))"),
    *("y ~ 0 + bs(x, df=5, intercept=TRUE)", "y ~ bs(zeros, df=6)", "y ~ bs(capped, df=6)"),
    *("y ~ ns(x, df=4)", "y ~ ns(x, 1) + ns(z, 2)", "y ~ ns(log(x), 3) * g", "y ~ ns(x, df=9)"),
    *("y ~ ns(z, knots=c(-1, 1), Boundary.knots=c(-2, 2))", "y ~ 0 + ns(x, df=4, intercept=TRUE)"),
    *("y ~ ns(zeros, df=4)", "y ~ ns(x, df=3) + bs(gappy, df=4)"),
    *("score >= 3 ~ z", '(g == "a") ~ x', "y ~ (x > 5.5):z + (g != 'a')", "y ~ I(k %in% c(1:3, 6))"),
    *("y ~ I(k %% 4 * z) + I(x %/% 2)", "y ~ I(z * (k %in% 4:2))", "y ~ I((x > 5) & (z > 0) == FALSE)"),
    *("y ~ log(x, 2) + log(k + 1, base=3)", "y ~ as.numeric(z > 0):x + as.integer(z)"),
]
CASES = {formula: formula for formula in AS_IN_R} | {
    "y ~ C(g, Treatment('b'))": 'y ~ relevel(factor(g), "b")',
    "y ~ C(k, Treatment(reference=4)):z": 'y ~ relevel(factor(k), "4"):z',
    "y ~ C(g, contr.treatment(base='b')) + Q('a b')": 'y ~ relevel(factor(g), "b") + `a b`',
    "y ~ I(g in ['a', 'b']) + C(x > 5.5)": 'y ~ I(g %in% c("a", "b")) + factor(x > 5.5)',
    "y ~ center(x):z": "y ~ scale(x, scale=FALSE):z",
    "y ~ C(k % 4) + factor(z // 20)": "y ~ factor(k %% 4) + factor(z %/% 20)",
    "y ~ year(t) + factor(month(t))": f"y ~ I({_LOCAL}$year + 1900) + factor({_LOCAL}$mon)",
    "y ~ ns(hour(t), 3) + C(weekday(t))": f"y ~ ns({_LOCAL}$hour, 3) + factor(({_LOCAL}$wday + 6) %% 7)",
    "y ~ days(day) + month(day)": "y ~ as.numeric(day) + I(as.POSIXlt(day)$mon + 1)",
    "y ~ I(t >= '1970-06-01 12:00')": f'y ~ I(t >= as.POSIXct("1970-06-01 12:00", tz="{ZONE}"))',
}
"""Each formula, with R's for the same columns."""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in [("fitted", FITTED), ("new", NEW)]:
            seconds = frame.t.map(pd.Timestamp.timestamp)
            frame.assign(t=seconds).to_csv(f"{folder}/{name}.csv", index=False, float_format="%.17g")
        Path(folder, "formulas.txt").write_text("\n".join(CASES.values()) + "\n")
        lines = subprocess.check_output(["Rscript", HERE / "answers.R", folder], text=True).splitlines()
    entries = (f"{json.dumps(formula)}: {line}" for formula, line in zip(CASES, lines, strict=True))
    (HERE / "answers.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
