"""Optimality judged from an answer's own numbers, never from a solver's status."""
