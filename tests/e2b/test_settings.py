import asyncio
import logging
import subprocess
import sys
import traceback

import pytest

from remote_runtime.configuration import ConfigurationError
from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.seam import ProviderError
from tests.e2b.conftest import new_spec

SECRET = "e2b_0123456789secret"


def run_python(source: str) -> str:
    command = [sys.executable, "-c", source]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_making_a_provider_imports_neither_the_sdk_nor_httpx():
    imported = run_python(
        "import sys\n"
        "from remote_runtime.providers.e2b import E2BProvider\n"
        "E2BProvider()\n"
        "print([name for name in ('e2b', 'httpx') if name in sys.modules])"
    )
    assert imported == "[]\n"


@pytest.mark.parametrize(
    ("name", "text"), [("LIFETIME_SECONDS", "0"), ("PUBLIC_TRAFFIC", "maybe"), ("METADATA", "a=b")]
)
def test_a_bad_variable_is_refused_by_name(monkeypatch, name, text):
    monkeypatch.setenv(f"REMOTE_RUNTIME_E2B_{name}", text)
    with pytest.raises(ConfigurationError, match=f"REMOTE_RUNTIME_E2B_{name}"):
        E2BProvider()


def test_an_empty_sandbox_id_does_not_mean_create():
    with pytest.raises(ConfigurationError, match="sandbox_id"):
        E2BProvider(sandbox_id="")


async def test_variables_apply_and_arguments_beat_them(e2b_standin, monkeypatch, spec):
    e2b_standin.templates.add("from-argument")
    monkeypatch.setenv("E2B_API_KEY", "wrong")
    monkeypatch.setenv("REMOTE_RUNTIME_E2B_TEMPLATE", "from-variable")
    monkeypatch.setenv("REMOTE_RUNTIME_E2B_LIFETIME_SECONDS", "2min")
    monkeypatch.setenv("REMOTE_RUNTIME_E2B_METADATA", '{"team": "search"}')
    provider = E2BProvider(template="from-argument", api_key=e2b_standin.api_key)
    await provider.create(spec)
    await provider.destroy(spec.name)
    request = e2b_standin.sandboxes[0].request
    assert (request["templateID"], request["timeout"]) == ("from-argument", 120)
    assert request["metadata"]["team"] == "search"


async def test_the_sdks_debug_mode_is_overruled(e2b_standin, monkeypatch, spec):
    monkeypatch.setenv("E2B_DEBUG", "true")
    provider = E2BProvider()
    await provider.create(spec)
    await provider.destroy(spec.name)
    assert [machine.ending for machine in e2b_standin.sandboxes] == ["killed"]


async def test_a_missing_key_names_the_remedy(e2b_standin, monkeypatch, spec):
    monkeypatch.delenv("E2B_API_KEY")
    provider = E2BProvider()
    with pytest.raises(ProviderError, match="set E2B_API_KEY"):
        await provider.create(spec)
    await provider.destroy(spec.name)
    assert e2b_standin.requests == []


@pytest.mark.parametrize("key", [SECRET, SECRET + "\nx", SECRET + "é"])
async def test_a_wrong_key_is_never_shown(e2b_standin, caplog, spec, key):
    caplog.set_level(logging.DEBUG)
    provider = E2BProvider(api_key=key)
    with pytest.raises(ProviderError, match="E2B_API_KEY") as raised:
        await provider.create(spec)
    shown = [repr(provider), repr(vars(provider)), caplog.text]
    assert SECRET not in "".join([*shown, *traceback.format_exception(raised.value)])


def test_one_provider_serves_several_event_loops(e2b_standin):
    provider, spec = E2BProvider(), new_spec()
    asyncio.run(provider.create(spec))
    assert asyncio.run(provider.list()) == [spec.name]
    asyncio.run(provider.destroy(spec.name))
    assert e2b_standin.running == []


def test_a_child_forked_before_first_use_works_and_a_later_one_is_told_why_not(e2b_standin):
    early, late = run_python(
        "import asyncio, os, signal\n"
        "from remote_runtime.providers.e2b import E2BProvider\n"
        "provider = E2BProvider()\n"
        "def in_child():\n"
        "    if os.fork() == 0:\n"
        "        signal.alarm(60)\n"
        "        try: print(asyncio.run(provider.list()), flush=True)\n"
        "        except Exception as error: print(error, flush=True)\n"
        "        os._exit(0)\n"
        "    os.wait()\n"
        "in_child()\n"
        "asyncio.run(provider.list())\n"
        "in_child()\n"
    ).splitlines()
    assert early == "[]"
    assert "fork before the first run" in late
