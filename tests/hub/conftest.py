import pytest

from tests.loopback_hub import download_in_process, hub  # noqa: F401


@pytest.fixture
def impatient(hub, monkeypatch):  # noqa: F811
    """Short waits for us, and endless ones for the client, which must not count."""
    monkeypatch.setenv("THREEDCS_TIMEOUT", "1")
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setenv(name, "1500000000")
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", 1_500_000_000)


@pytest.fixture
def quick_downloads(monkeypatch):
    download_in_process(monkeypatch)
