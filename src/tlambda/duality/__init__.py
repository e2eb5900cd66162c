"""The map between t and λ: its ends, its root and its intervals, over any engine."""
