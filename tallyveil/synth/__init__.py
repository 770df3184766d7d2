"""An invented country in the columns of the preset `us-2020-redistricting`, for demos and benchmarks."""

from tallyveil.synth.country import Summary, synthesize

__all__ = ["Summary", "synthesize"]
