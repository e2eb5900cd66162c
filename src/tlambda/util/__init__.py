"""Small helpers that know nothing of regression."""
