"""The chosen model's coefficients, in the file's own units."""

from typing import Any

import numpy as np

from jaxlin.cli.sweep import Sweep

# A longer table takes seconds to write. The saved model has every coefficient.
MOST_ROWS = 100_000
MOST_PRINTED = 10
DAY = 86_400
INTERCEPT = "(intercept)"


def table(sweep: Sweep, most: int = MOST_ROWS) -> list[list[Any]]:
    """A header, and for each class the intercept and the features, the strongest first."""
    predictor, classes = sweep.predictor, sweep.dataset.classes or []
    encoding, model = predictor.encoding, predictor.in_file_units()
    names, w = encoding.feature_names, np.atleast_2d(model.w)
    for name in encoding.dates:
        place = names.index(name)
        names[place] += " (days since 1970)"
        w[:, place] *= DAY
    lines: list[list[Any]] = [["class", "feature", "coefficient", "standardised"]]
    for lane, fitted in enumerate(np.atleast_2d(predictor.model.w)):
        label = classes[lane] if len(w) > 1 else None
        order = np.argsort(-abs(fitted), kind="stable")[: most // len(w)]
        lines.append([label, INTERCEPT, np.ravel(model.b)[lane].item(), ""])
        numbers = zip(order.tolist(), w[lane, order].tolist(), fitted[order].tolist(), strict=True)
        lines += ([label, names[place], *values] for place, *values in numbers)
    return [line[len(w) == 1 : 3 + sweep.dataset.standardize] for line in lines]
