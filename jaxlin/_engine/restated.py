"""The gap of a fit that was solved on scaled columns, for its model on the columns as given.

Converting the model rounds it once more, which can cost more than the gap at a large C.
"""

from dataclasses import replace
from functools import partial

from jax import Array

from jaxlin._arrays.control import map_groups, stop_gradient
from jaxlin._arrays.namespace import rounded, xp
from jaxlin._arrays.precision import divide
from jaxlin._core.data import Data, by_target
from jaxlin._core.design import describe
from jaxlin._core.model import Linear
from jaxlin._core.result import Fit, Status
from jaxlin._engine.certificate import certify
from jaxlin._engine.joint.certificate import mean_loss
from jaxlin._engine.joint.problem import joint_task, set_up
from jaxlin._engine.problem import Options, Task, prepare
from jaxlin.penalty import ElasticNet


def restate(options: Options, data: Data, C: Array, fit: Fit, tol: Array) -> Fit:
    data, C, model, solved = stop_gradient((data, C.reshape(-1), fit.model, fit.objective))
    targets = by_target(data, labels=options.loss.labels)
    penalty = ElasticNet.of(data.penalty, data.X.shape[1], C.dtype)

    def objective(y: Array, weight: Array, valid: Array, model: Linear) -> Array:
        setup = prepare(options, Task(targets.X, y, weight, valid, penalty), C)
        design = describe(targets.X, setup.weight, intercept=options.intercept)
        none = xp.zeros((len(C), len(y)), C.dtype)
        return certify(design, setup, setup.costs, model, none, none).objective

    lanes = len(C), len(targets.y)
    model = Linear(rounded(model.w).reshape(*lanes, -1), model.b.reshape(lanes))
    if options.loss.joint:
        setup = set_up(options, joint_task(data)[0])
        given = C * map_groups(partial(mean_loss, setup), model, 1) + penalty.value(model.w).sum(-1)
    else:
        given = targets.map(objective, model, at_once=1)
    given = given.reshape(solved.shape)
    converged = fit.status == Status.CONVERGED.value
    solvable = (
        converged | (fit.status == Status.MAX_STEPS.value) | (fit.status == Status.PRECISION.value)
    )
    gap = fit.gap + xp.where(solvable & (given > solved), divide(given - solved, given), 0)
    status = xp.where(converged & (gap > tol), Status.PRECISION.value, fit.status)
    return replace(fit, gap=xp.minimum(gap, 1), status=status.astype(fit.status.dtype))
