import pytest

from tests.loopback_hub import hub  # noqa: F401


@pytest.fixture
def slept(monkeypatch):
    """The pauses between attempts, ours and the libraries', which are noted instead of being taken."""
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    return pauses
