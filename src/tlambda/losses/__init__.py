"""Losses, one a file."""

from tlambda.losses.base import Loss
from tlambda.losses.squared import Squared

__all__ = ["Loss", "Squared"]
