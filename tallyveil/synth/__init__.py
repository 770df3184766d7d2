"""Invented countries for demos and benchmarks: one for the preset `us-2020-redistricting`, one for a programme."""

from tallyveil.synth.census.country import synthesize_census
from tallyveil.synth.country import synthesize

__all__ = ["synthesize", "synthesize_census"]
