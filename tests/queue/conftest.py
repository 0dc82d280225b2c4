import pytest

from tests.queue.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """SLOTWISE_HOME is its home. The server starts on demand, and nothing is left running."""
    monkeypatch.setenv("SLOTWISE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    made = Rig(tmp_path)
    yield made
    made.close()
