import asyncio
import threading

import pytest

from remote_runtime import SyncRuntime
from remote_runtime.testing import FakeProvider, hangs, returns
from tests.support.endings import ending
from tests.support.leaks import eventually, running_commands
from tests.support.node import TYPESCRIPT

DAEMONS = {
    "python": "import os\nos.system('setsid sleep 304 &')\nawait wait()",
    "typescript": "require('child_process').spawn('sleep', ['304'], { detached: true });"
    "await wait()",
}


@pytest.mark.parametrize("language", ["python", TYPESCRIPT])
@pytest.mark.parametrize("how", ["finish", "abort", "dispose"])
async def test_no_ending_leaves_a_descendant(runtime, language, how):
    finish = asyncio.Event()
    handle = runtime.start(DAEMONS[language], language=language, bindings={"wait": finish.wait})
    assert (runtime.running, handle.done(), handle.language) == ([handle], False, language)
    assert await asyncio.to_thread(eventually, lambda: "sleep 304" in running_commands())

    if how == "dispose":
        await runtime.aclose()
    else:
        finish.set() if how == "finish" else handle.abort("enough")

    expected = {"finish": "ok", "abort": ("abort", "abort"), "dispose": ("abort", "disposal")}
    assert ending(await handle.result()) == expected[how]
    assert (runtime.running, handle.done()) == ([], True)
    assert "sleep 304" not in running_commands()


async def test_giving_up_on_the_result_leaves_the_run_going(fake, faked):
    fake.script(hangs())
    handle = await faked.start("1")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(handle.result(), 0.01)
    assert faked.running == [handle]
    handle.abort("now")
    assert (await handle.result()).error.message == "now"


async def test_misuse_is_raised_by_start(faked):
    with pytest.raises(TypeError, match="nonsense"):
        faked.start("1", nonsense=1)


def test_the_sync_front_has_handles():
    going = threading.Event()
    with SyncRuntime(FakeProvider(hangs(stdout="going"), returns(2), hangs())) as runtime:
        first = runtime.start("1", on_log=lambda _: going.set())
        going.wait()
        assert runtime.start("2").result().value == 2
        assert runtime.running == [first]
        first.abort()
        assert ending(first.result()) == ("abort", "abort")
        last = runtime.start("3")
    assert ending(last.result()) == ("abort", "disposal")
