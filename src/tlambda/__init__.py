"""Regularized regression in constrained and penalized form, with the map between t and λ."""

from importlib import import_module
from typing import TYPE_CHECKING

from tlambda import losses
from tlambda.data.polynomial import polynomial
from tlambda.errors import InfeasibleError, InputError, SolverError, TlambdaError
from tlambda.files.model import load, save
from tlambda.losses.function import loss
from tlambda.penalties import (
    Berhu,
    ElasticNet,
    FusedLasso,
    GeneralizedLasso,
    GroupLasso,
    Lasso,
    Norm,
    Nuclear,
    Penalty,
    Ridge,
    RowGroups,
    Slope,
    SparseGroupLasso,
    Tikhonov,
    TrendFilter,
    learned,
    penalty,
)
from tlambda.problem import Problem
from tlambda.report import export, html_report, to_csv, to_latex, to_markdown
from tlambda.results.certificate import Certificate
from tlambda.results.fit import Fit
from tlambda.results.path import Path
from tlambda.studies.check_penalty import check_penalty
from tlambda.studies.compare import compare
from tlambda.studies.convert import convert, convert_from
from tlambda.studies.criteria import Criteria, information_criteria
from tlambda.studies.cross_validate import (
    CrossValidation,
    LeaveOneOut,
    cross_validate,
    leave_one_out,
)
from tlambda.studies.l_curve import LCurve, l_curve
from tlambda.studies.refit import refit
from tlambda.studies.ridge_svd import RidgeSVD, ridge_svd
from tlambda.studies.sensitivity import Sensitivity, sensitivity
from tlambda.studies.stability import Stability, stability
from tlambda.studies.verification import Verification
from tlambda.studies.verify import verify

__all__ = [
    "Berhu",
    "Certificate",
    "Criteria",
    "CrossValidation",
    "ElasticNet",
    "Fit",
    "FusedLasso",
    "GeneralizedLasso",
    "GroupLasso",
    "InfeasibleError",
    "InputError",
    "LCurve",
    "Lasso",
    "LeaveOneOut",
    "Norm",
    "Nuclear",
    "Path",
    "Penalty",
    "Problem",
    "Ridge",
    "RidgeSVD",
    "RowGroups",
    "Sensitivity",
    "Slope",
    "SolverError",
    "SparseGroupLasso",
    "Stability",
    "Tikhonov",
    "TlambdaError",
    "TrendFilter",
    "Verification",
    "check_penalty",
    "compare",
    "convert",
    "convert_from",
    "cross_validate",
    "export",
    "html_report",
    "information_criteria",
    "l_curve",
    "learned",
    "leave_one_out",
    "load",
    "loss",
    "losses",
    "penalty",
    "polynomial",
    "refit",
    "ridge_svd",
    "save",
    "sensitivity",
    "stability",
    "to_csv",
    "to_latex",
    "to_markdown",
    "verify",
]

if TYPE_CHECKING:
    from tlambda import plot as plot
else:

    def __getattr__(name):
        if name == "plot":  # Matplotlib is slow to import, so it waits until it is wanted
            return import_module("tlambda.plot")
        raise AttributeError(f"module 'tlambda' has no attribute {name!r}")
