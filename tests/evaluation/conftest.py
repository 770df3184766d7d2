import pytest


@pytest.fixture
def no_charts(monkeypatch):
    """They take most of an evaluation's time."""
    monkeypatch.setattr("tallyveil.evaluation.page._chart", lambda *_: "")
