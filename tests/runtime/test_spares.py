"""A spare warms up before its program comes. The program must find no trace of that."""

import os

from remote_runtime import Runtime
from remote_runtime.host import bundle
from tests.support.node import needs_node

SURROUNDINGS = """
import linecache, os, sys
print("heard")
[[name for name in globals() if name != "__warningregistry__"], sys.argv == [__file__],
 os.path.basename(__file__), os.listdir(), os.devnull in linecache.cache]
"""


async def run_with_warm_up(monkeypatch, condition, code, **options):
    altered = bundle.runner().replace(b"if not link.has_incoming_data():", b"if %r:" % condition)
    assert altered != bundle.runner()
    with monkeypatch.context() as patch:
        patch.setattr(bundle, "runner", lambda: altered)
        async with Runtime(**options) as runtime:
            return await runtime.run(code)


async def test_python_is_the_same_with_and_without_it(monkeypatch):
    warmed, plain = [await run_with_warm_up(monkeypatch, c, SURROUNDINGS) for c in (1, 0)]
    assert (sorted(warmed.value[0]), warmed.logs) == (sorted(plain.value[0]), plain.logs)
    assert warmed.value[1:] == plain.value[1:] == [True, "program.py", [], False]


async def test_a_preloaded_exit_function_runs_once_and_last(monkeypatch, tmp_path):
    (tmp_path / "leaving.py").write_text("import atexit\natexit.register(print, 'left')")
    grants = {"env": {"PYTHONPATH": os.fspath(tmp_path)}, "read_only": [tmp_path]}
    result = await run_with_warm_up(monkeypatch, 1, "print('ran')", preload=["leaving"], **grants)
    assert result.stdout == "ran\nleft\n"


@needs_node
async def test_nodes_first_program_is_its_first(local):
    code = "[import.meta.filename.split('/').pop(), process.argv[1] === import.meta.filename]"
    result = await local.run(code, language="typescript")
    assert (result.value, result.logs) == (["program.ts", True], [])


async def test_a_preloaded_socket_timeout_leaves_the_workers_link_alone(tmp_path):
    (tmp_path / "impatient.py").write_text("import socket\nsocket.setdefaulttimeout(30)")
    grants = {"env": {"PYTHONPATH": os.fspath(tmp_path)}, "read_only": [tmp_path]}
    async with Runtime(preload=["impatient"], **grants) as runtime:
        result = await runtime.run("[echo(n) for n in range(20)]", bindings={"echo": int})
    assert result.value == list(range(20))


async def test_the_garbage_of_a_preloaded_module_is_not_left_to_every_worker(tmp_path):
    littering = "for _ in range(200_000):\n    cycle = []\n    cycle.append(cycle)"
    (tmp_path / "littering.py").write_text(littering)
    grants = {"env": {"PYTHONPATH": os.fspath(tmp_path)}, "read_only": [tmp_path]}
    async with Runtime(preload=["littering"], **grants) as runtime:
        result = await runtime.run("import gc\ngc.unfreeze()\n[gc.isenabled(), gc.collect()]")
    is_collecting, garbage_objects = result.value
    assert is_collecting
    assert garbage_objects < 50_000
