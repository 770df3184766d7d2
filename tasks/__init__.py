"""Thin Prefect tasks, one module a step. They pass paths, never data."""
