"""Results: frozen, certified when made, and plain data, so that they pickle."""
