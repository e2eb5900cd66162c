"""Losses, one a file."""

from typing import Any

from tlambda.errors import InputError
from tlambda.losses.base import Loss
from tlambda.losses.cox import Cox
from tlambda.losses.gamma import Gamma
from tlambda.losses.hinge import Hinge
from tlambda.losses.huber import Huber
from tlambda.losses.logistic import Logistic
from tlambda.losses.multinomial import Multinomial
from tlambda.losses.negative_binomial import NegativeBinomial
from tlambda.losses.poisson import Poisson
from tlambda.losses.quantile import Quantile
from tlambda.losses.square_root import SquareRoot
from tlambda.losses.squared import Squared
from tlambda.losses.tweedie import Tweedie

__all__ = [
    "Cox",
    "Gamma",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Quantile",
    "SquareRoot",
    "Squared",
    "Tweedie",
]

LOSSES: dict[str, type[Loss]] = {
    kind.name: kind
    for kind in (
        Squared,
        Logistic,
        Multinomial,
        Poisson,
        Gamma,
        Tweedie,
        NegativeBinomial,
        Huber,
        Quantile,
        SquareRoot,
        Hinge,
        Cox,
    )
}

INVERSE_LINKS: dict[str, Any] = {
    "identity": Loss.predict,
    "exp": Poisson.predict,
    "expit": Logistic.predict,
    "step": Hinge.predict,
    "softmax": Multinomial.predict,
}
"""Those that a saved model can name."""


def as_loss(loss: Loss | str) -> Loss:
    """A name stands for that loss with its default parameters."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]()
    raise InputError(
        f"loss={loss!r} is not available; use one of {', '.join(LOSSES)}, an instance such as "
        "tl.losses.Huber(m=2), or tl.loss(function)"
    )
