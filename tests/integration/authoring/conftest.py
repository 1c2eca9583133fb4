import pytest


@pytest.fixture
def urls(tmp_path):
    """Nothing here depends on the kind of storage."""
    return None, f"sqlite:///{tmp_path}/test.db"
