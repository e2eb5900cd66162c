"""Functions of a Problem: verify, compare, cross-validate, check and convert."""
