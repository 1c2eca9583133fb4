import pytest

from turnstream import ModelAgent


@pytest.fixture
def urls(tmp_path):
    """One kind of storage will do, since nothing that a provider does depends on it."""
    return None, f"sqlite:///{tmp_path}/test.db"


@pytest.fixture
def model(provider):
    """Makes agents that talk to `provider`."""
    defaults = {"model": "m", "base_url": provider.url}
    return lambda name="assistant", **options: ModelAgent(name, **defaults | options)


@pytest.fixture
def serve(local, model):
    """Starts the stack with one such agent, and returns a client."""
    return lambda **options: local.start(model(**options))
