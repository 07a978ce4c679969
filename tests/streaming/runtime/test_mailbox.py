import asyncio
from concurrent.futures import Future

from statecast_streaming.runtime.mailbox import wait_for_thread_result


async def test_a_result_that_is_already_set_follows_the_callbacks_scheduled_before_it():
    published = []
    future = Future()
    asyncio.get_running_loop().call_soon_threadsafe(published.append, "event")
    future.set_result("reply")
    assert await wait_for_thread_result(future) == "reply"
    assert published == ["event"]
