"""A first configuration, drafted from one file of records."""

from tallyveil.drafting.guessing import Given
from tallyveil.drafting.writing import Drafted, draft_config

__all__ = ["Drafted", "Given", "draft_config"]
