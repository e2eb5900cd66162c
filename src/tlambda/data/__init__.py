"""Data enters here once, is checked, centred and scaled, and leaves as a `Design`."""
