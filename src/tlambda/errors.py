"""Every error that tlambda raises."""


class TlambdaError(Exception):
    """The base of every tlambda error."""


class InputError(TlambdaError, ValueError):
    """An argument, a penalty or the data cannot be used as given."""


class InfeasibleError(InputError):
    """No coefficients satisfy the budget, the residual bound or the side constraints."""


class SolverError(TlambdaError):
    """No answer passed its certificate. The message says what was tried."""
