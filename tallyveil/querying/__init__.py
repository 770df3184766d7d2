"""Counts, with their intervals, for districts that a user makes of a release's leaves."""
