"""The programs of `tests/test_habits.py`, in real Docker."""

import os
import sys
import sysconfig

import pytest

from remote_runtime import Runtime
from remote_runtime.providers.container import DockerProvider
from tests import test_habits as habits
from tests.isolation.test_users import NAMES

WAITING = {
    "py-tmp-file": "the container refuses a run its own mounts, so /tmp cannot be written",
}
"""The cases that are known to fail in a container, each with its reason."""


def runtime_with_our_packages():
    """The image has no packages, so it is granted ours, and the Python that they were built for."""
    packages = sysconfig.get_path("purelib")
    python, grants = os.path.realpath(sys.executable), [packages]
    if python == os.path.realpath("/usr/bin/python3"):  # which the image has a copy of
        python = "python3"
    else:
        grants += [python, os.path.realpath(os.path.join(sys.base_prefix, "lib"))]
    return Runtime(DockerProvider(python=python), read_only=grants, env={"PYTHONPATH": packages})


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
async def test_the_habits_share_one_container(engine):
    failures = {}
    async with runtime_with_our_packages() as runtime:
        for case in habits.CASES:
            try:
                await habits.test_habit(runtime, case)
            except Exception as error:  # so that one failure does not hide the next
                failures[case["id"]] = str(error)
        assert (await runtime.run(NAMES)).value == ["nobody", "nogroup"]  # the image's own
        assert len(engine.containers()) == 1
    assert {name: why for name, why in failures.items() if name not in WAITING} == {}
    assert failures.keys() == WAITING.keys()
