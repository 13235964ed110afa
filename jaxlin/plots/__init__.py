"""Figures of results. Each function draws on a matplotlib axis, or a new one, and returns it."""

from jaxlin.plots._boundary import boundary
from jaxlin.plots._coefficients import coefficients
from jaxlin.plots._errors import confusion, residuals
from jaxlin.plots._history import history
from jaxlin.plots._scores import gaps, scores

__all__ = ["boundary", "coefficients", "confusion", "gaps", "history", "residuals", "scores"]
