"""The library calls that the settings ask for."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxlin
from jaxlin import Fit, losses
from jaxlin._arrays.lazy import optax
from jaxlin.cli.settings import Settings
from jaxlin.files.errors import InputError, suggestion
from jaxlin.losses._epsilon_insensitive import EpsilonInsensitive

# `train` whitens the problem, so one rate suits most data.
LEARNING_RATE = 0.05
STEPS = 1000
# These choose their own step size, or take no schedule.
SELF_TUNED = "lbfgs", "polyak_sgd"
UNSCHEDULED = (*SELF_TUNED, "rprop", "sm3", "optimistic_adam")
WRAPPERS = "multisteps", "lookahead", "sam", "contrib.sam"
# By default these scale their steps by the parameters, which start at zero here.
OPTIONS: dict[str, dict[str, Any]] = {
    "adafactor": {"multiply_by_parameter_scale": False},
    "fromage": {"min_norm": 1.0},
    "lars": {"trust_coefficient": 0.1},
}
# Adadelta sets its own scale, of which the rate is a factor.
RATES = {"adadelta": 5.0}
# Of the target's interquartile range: a tenth of the standard deviation, were the target normal.
EPSILON = 0.1 / 1.349

Solver = Callable[..., Fit]


def choose_solvers(settings: Settings) -> dict[str, Solver]:
    """Functions of `(X, y, strengths, sample_weight=)` by name. The last one's model is saved."""
    shared = _given(loss=settings.loss, tol=settings.tol, penalty=settings.penalty)
    shared["fit_intercept"] = settings.intercept
    if settings.model == "svr":
        return {"exact": partial(_fit_svr, settings, **shared)}
    family = getattr(jaxlin, settings.model)
    solvers: dict[str, Solver] = {}
    if settings.solver != "exact":
        recipe = _given(steps=settings.steps, batch_size=settings.batch_size)
        if settings.batch_size:
            recipe["key"] = jax.random.key(settings.seed)
        if settings.optimizer:
            steps = recipe.setdefault("steps", STEPS)
            recipe["optimizer"] = named_optimizer(
                settings.optimizer, settings.learning_rate, steps, settings.seed
            )
        solvers["optax"] = partial(family.train, **shared, **recipe)
    if settings.solver != "optax":
        solvers["exact"] = partial(family.fit, **shared)
    return solvers


def svr_loss(settings: Settings, y: np.ndarray, weight: np.ndarray) -> EpsilonInsensitive:
    """By default, epsilon follows the spread of these rows' targets, and not their outliers."""
    if settings.epsilon is not None:
        return losses.epsilon_insensitive(settings.epsilon)
    low, high = np.quantile(y, [0.25, 0.75], weights=weight, method="inverted_cdf")
    return losses.epsilon_insensitive(float(EPSILON * (high - low)))


def _fit_svr(settings: Settings, X: Any, y: np.ndarray, C: np.ndarray, **options: Any) -> Fit:
    return jaxlin.fit(svr_loss(settings, y, options["sample_weight"]), X, y, C, **options)


def optimizer_names() -> list[str]:
    # optax also exports losses, schedules and parts of optimizers; those take no learning rate.
    return [
        name
        for name, factory in inspect.getmembers(optax, inspect.isfunction)
        if not name.startswith(("scale_", "_"))
        and (name in SELF_TUNED or "learning_rate" in inspect.signature(factory).parameters)
    ]


def named_optimizer(
    name: str, rate: float | None, steps: int, seed: int
) -> optax.GradientTransformation:
    if name.lower() in WRAPPERS:
        raise InputError(f"{name} wraps another optimizer. Pass it to `train` in Python.")
    if name.lower() not in (known := optimizer_names()):
        raise InputError(f"optax has no optimizer {name!r}. {suggestion(name, known)}")
    name = name.lower()
    factory = partial(getattr(optax, name), **OPTIONS.get(name, {}))
    if "key" in inspect.signature(factory).parameters:
        factory = partial(factory, key=jax.random.key(seed))
    if name in SELF_TUNED and rate is None:
        return factory()
    rate = rate or RATES.get(name, LEARNING_RATE)
    try:
        made = factory(rate if name in UNSCHEDULED else optax.cosine_decay_schedule(rate, steps))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"optax.{name} needs more than a learning rate ({error}). Pass it to `train` in Python."
        ) from error
    # Fromage uses only the gradient's direction, but `min_norm` would damp a short gradient too.
    return optax.chain(optax.scale(1e12), made) if name == "fromage" else made


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
