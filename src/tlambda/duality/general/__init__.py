"""The map between t and λ under losses other than the squared one."""

from tlambda.duality.general.base import LossMap

__all__ = ["LossMap"]
