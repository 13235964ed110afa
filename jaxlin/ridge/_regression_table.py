"""One target of `ridge.infer` as a regression table."""

from typing import Any

import numpy as np

from jaxlin._core.printing import Table, lane_name, plain, readable
from jaxlin._core.result import Status

# A smaller p value is printed as a bound. It may have underflowed.
LEAST_P = 1e-30


def regression_table(result: Any, lane: tuple[int, ...]) -> Table:
    def pick(*fields: Any) -> list[Any]:
        return [field[lane] for field in readable(*fields)]

    parts = result.fit.model, result.standard_error, result.t, result.p_value
    columns = [np.append(*pick(part.w, part.b)) for part in (*parts, result.lower, result.upper)]
    features, details = len(columns[0]) - 1, result._details
    level, intercept, status = pick(details.level, details.intercept, result.fit.status)
    rows, freedom = pick(result.observations, result.degrees_of_freedom)
    r_squared, noise = pick(result.r_squared, result.residual_std)

    def row(index: int) -> list[str]:
        if index == features:
            name = "intercept"
        else:
            names = result.feature_names
            name = f"w[{index}]" if names is None else plain(names[index])
        value, error, t, p, lower, upper = (float(column[index]) for column in columns)
        shown_p = f"<{LEAST_P:g}" if p < LEAST_P else f"{p:#.3g}"
        return [
            name,
            _number(value),
            _number(error),
            f"{t:.2f}",
            shown_p,
            *map(_number, (lower, upper)),
        ]

    title = "Least squares"
    if result.target_names is not None:
        title += f" of {plain(result.target_names[lane[-1] if lane else 0])}"
    elif lane:
        title += f", lane {lane_name(lane)}"
    title += f", {result.errors} errors"
    title += f" from {freedom + 1:.0f} clusters" if result.errors.startswith("CR") else ""
    notes = [
        f"{'R²' if intercept else 'Uncentred R²'} {r_squared:.4f}, residual std {_number(noise)}, "
        f"{rows:.10g} observations, {freedom:.10g} degrees of freedom"
    ]
    unknown = np.flatnonzero(np.isnan(columns[1])).tolist()
    if status > Status.ONE_CLASS:
        notes.append(f"Not converged: {Status(int(status)).message}")
    elif unknown:
        notes.append(f"nan: the data give no standard error for {len(unknown)} of these")
    percent = f"{100 * level:.6g}%"
    header = "", "estimate", "std error", "t", "p", f"lower {percent}", f"upper {percent}"
    return Table(header, "<>>>>>>", features + bool(intercept), row, title, notes, unknown)


def _number(value: float) -> str:
    return f"{value:#.6g}".rstrip(".")
