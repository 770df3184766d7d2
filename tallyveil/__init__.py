"""Publish detailed counts of people under differential privacy."""
