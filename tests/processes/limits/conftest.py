import threading
from pathlib import Path

import pytest

from tests.harness.capped import Capped


@pytest.fixture
async def capped(cluster):
    if not Path("/proc/self/status").exists():
        pytest.skip("the memory cap needs Linux")
    stage, done = Capped(cluster), threading.Event()
    guard = threading.Thread(target=stage.enforce, args=(done,))
    guard.start()
    try:
        yield stage
    finally:
        done.set()
        guard.join()
        if stage.bystander:
            await stage.bystander.leave()
    assert not stage.killed, "passed 1 GiB"
