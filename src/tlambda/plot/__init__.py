"""Pictures on Matplotlib. Each draws on `ax`, or on a new pyplot figure, and returns the Axes."""

from tlambda.plot.balls import geometry
from tlambda.plot.canvas import offscreen, save
from tlambda.plot.coefs import coefficients, path
from tlambda.plot.curves import lambda_curve, tradeoff
from tlambda.plot.studies import comparison, cross_validation, l_curve, shrinkage, stability

__all__ = [
    "coefficients",
    "comparison",
    "cross_validation",
    "geometry",
    "l_curve",
    "lambda_curve",
    "offscreen",
    "path",
    "save",
    "shrinkage",
    "stability",
    "tradeoff",
]
