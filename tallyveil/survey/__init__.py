"""Surveys under local differential privacy, in which people may decline to answer. See docs/surveys.md."""
