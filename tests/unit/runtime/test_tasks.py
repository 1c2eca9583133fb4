import asyncio

import pytest

from turnstream.runtime.tasks import Broken, background


async def returns():
    pass


async def raises():
    raise TimeoutError


async def is_cancelled():
    asyncio.current_task().cancel()
    await asyncio.Future()


@pytest.mark.parametrize("duty", [returns, raises, is_cancelled])
async def test_a_duty_that_ends_in_any_way_ends_its_block(duty, caplog):
    with pytest.raises(Broken):
        async with background(asyncio.Event().wait(), duty()):
            await asyncio.Future()

    assert caplog.messages == [f"the essential task {duty.__name__} has ended"]


async def test_a_blocks_own_error_passes_and_its_duties_end_in_silence(caplog):
    with pytest.raises(TimeoutError):
        async with background(asyncio.Event().wait()):
            await raises()

    assert caplog.messages == []
