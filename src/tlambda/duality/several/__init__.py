"""Several penalties at once: (t₁, …, tₖ) ↔ (λ₁, …, λₖ)."""

from tlambda.duality.several.map import Several

__all__ = ["Several"]
