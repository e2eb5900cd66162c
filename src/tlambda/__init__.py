"""Regularized least squares in constrained and penalized form, with the map between t and λ."""

from tlambda.errors import InfeasibleError, InputError, SolverError, TlambdaError
from tlambda.penalties import (
    Berhu,
    ElasticNet,
    FusedLasso,
    GeneralizedLasso,
    GroupLasso,
    Lasso,
    Norm,
    Penalty,
    Ridge,
    Slope,
    SparseGroupLasso,
    Tikhonov,
    TrendFilter,
    penalty,
)
from tlambda.polynomial import polynomial
from tlambda.problem import Problem
from tlambda.results.certificate import Certificate
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies.check_penalty import check_penalty
from tlambda.studies.convert import convert, convert_from
from tlambda.studies.cross_validate import CrossValidation, cross_validate
from tlambda.studies.verification import Verification
from tlambda.studies.verify import verify

__all__ = [
    "Berhu",
    "Certificate",
    "CrossValidation",
    "ElasticNet",
    "Fit",
    "FusedLasso",
    "GeneralizedLasso",
    "GroupLasso",
    "InfeasibleError",
    "InputError",
    "Lasso",
    "Norm",
    "Path",
    "Penalty",
    "Problem",
    "Ridge",
    "Slope",
    "SolverError",
    "SparseGroupLasso",
    "Tikhonov",
    "TlambdaError",
    "TrendFilter",
    "Verification",
    "check_penalty",
    "convert",
    "convert_from",
    "cross_validate",
    "penalty",
    "polynomial",
    "verify",
]
