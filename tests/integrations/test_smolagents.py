import itertools
import os

import pytest
from smolagents import ChatMessage, CodeAgent, Model, tool
from smolagents.models import get_clean_message_list

from remote_runtime import Limits, RunFailedError, Runtime, SyncRuntime
from remote_runtime.integrations.smolagents import CodeExecutor
from tests.integrations.task import DRAWING, FAILING, NOT_A_NUMBER, is_the_failure, png
from tests.support.leaks import eventually, live_descendants


class Scripted(Model):
    def __init__(self, programs):
        super().__init__()
        self.programs, self.read = iter(programs), []
        self.sizes = []

    def generate(self, messages, **_):
        news = itertools.takewhile(lambda one: one.role != "tool-call", reversed(messages))
        parts = [part for message in news for part in message.content]
        self.read.append("\n".join(part["text"] for part in parts if part["type"] == "text"))
        self.sizes.append([part["image"].size for part in parts if part["type"] == "image"])
        get_clean_message_list(messages)  # as a real model does, which encodes the images
        return ChatMessage("assistant", f"<code>\n{next(self.programs)}\n</code>")


def agent(*programs, executor=None, tools=(), **options):
    executor = executor or CodeExecutor()
    return CodeAgent(
        list(tools), Scripted(programs), executor=executor, verbosity_level=-1, **options
    )


@tool
def delete(sku: str) -> int:
    """Has a name that no binding may have, and says which process it ran in.

    Args:
        sku: What to delete.
    """
    if sku != "kettle":
        raise LookupError(f"no {sku}")
    return os.getpid()


def test_a_task_of_several_steps(provider):
    with SyncRuntime(provider) as runtime:
        helper = agent(
            "final_answer('three')",
            executor=CodeExecutor(runtime=runtime),
            name="helper",
            description="Counts.",
        )
        with agent(
            FAILING,
            "pid = delete(sku)\nreport = helper(task='count')\nlen(sku)",
            "final_answer([pid, 'three' in report])",
            executor=CodeExecutor(runtime=runtime),
            tools=[delete],
            managed_agents=[helper],
        ) as main:
            assert main.run("go", additional_args={"sku": "kettle"}) == [os.getpid(), True]
        assert is_the_failure(main.model.read[1])
        assert main.model.read[2].endswith("Last output from code snippet:\n6")
        assert runtime.run("1").usage.provider == provider.name  # a given runtime stays open


@pytest.mark.parametrize("handler", ["except Exception", "except"])
def test_a_final_answer_cannot_be_caught(handler):
    program = f"try:\n    final_answer(answer=1)\n{handler}:\n    final_answer(2)"
    with agent(program) as main:
        assert main.run("go") == 1
    assert not live_descendants()


def test_a_tools_failure_goes_to_the_model():
    with agent("delete('apron')", "final_answer(1)", tools=[delete]) as main:
        main.run("go")
    assert "LookupError: no apron" in main.model.read[1]


@pytest.mark.parametrize("keep_state", [False, True])
def test_runs_share_state_only_if_asked(keep_state):
    with agent(
        "secret = open('note', 'w')\nfinal_answer(1)",
        "import os\nfinal_answer(['secret' in globals(), os.path.exists('note')])",
        executor=CodeExecutor(keep_state=keep_state),
    ) as main:
        main.run("first")
        assert main.run("second", reset=not keep_state) == [keep_state] * 2


def test_variables_are_sent_once_and_again_after_a_loss():
    programs = "n += 1", "n", "import os; os._exit(3)", "final_answer(n)"
    with agent(*programs) as main:
        assert main.run("go", additional_args={"n": 1}) == 1
    assert main.model.read[2].endswith("\n2")
    assert "variables and files" in main.model.read[3]


def test_a_loss_between_steps_is_told_and_repaired():
    def wait_for_expiry(step):
        if step.step_number == 1:
            assert eventually(lambda: not os.path.exists(step.action_output))

    with SyncRuntime("unconfined", session_idle_seconds=1) as runtime:
        programs = "import os; os.getcwd()", "print(n)", "final_answer(n)"
        executor = CodeExecutor(runtime=runtime)
        with agent(*programs, executor=executor, step_callbacks=[wait_for_expiry]) as main:
            assert main.run("go", additional_args={"n": 7}) == 7
    assert "lost" in main.model.read[2]


def test_limits_apply():
    executor = CodeExecutor(limits=Limits(output_bytes=1000))
    with agent("print('x' * 2000)", "final_answer(1)", executor=executor) as main:
        main.run("go")
    assert "output-limit" in main.model.read[1]


@pytest.mark.parametrize("stream", [False, True])
def test_a_broken_sandbox_reaches_the_developer(broken, stream):
    main = agent("1", "final_answer('a guess')", executor=CodeExecutor(runtime=broken))
    with main, pytest.raises(RunFailedError, match="no capacity"):
        list(main.run("go", stream=stream))
    assert len(main.model.read) == 1


def test_so_does_a_managed_agents(broken):
    helper = agent("1", executor=CodeExecutor(runtime=broken), name="helper", description="Helps.")
    program = "try:\n    helper(task='x')\nexcept Exception:\n    final_answer('a guess')"
    with agent(program, managed_agents=[helper]) as main:
        with pytest.raises(RunFailedError, match="no capacity"):
            main.run("go")
        assert len(main.model.read) == 1


def test_so_does_a_variable_that_cannot_be_carried():
    with agent("1") as main, pytest.raises(ValueError, match="thing"):
        main.run("go", additional_args={"thing": object()})


def test_an_async_runtime_is_refused():
    with pytest.raises(TypeError, match="needs a SyncRuntime"):
        CodeExecutor(runtime=Runtime())


def test_displays_notes_and_refused_values_are_each_read_once():
    programs = (
        "print('a'); display([1]); print('b'); range",
        f"display('beside'); {NOT_A_NUMBER}",
        "display({'text/plain': 'x', 'image/png': b'no'}, raw=True); 5",
        "import pandas; pandas.DataFrame({'eur': [40]}).rename_axis(columns='money')",
        DRAWING,
    )
    with agent(*programs, "final_answer(1)") as main:
        main.run("go")
    _, ordered, refused, noted, frame, _ = main.model.read
    assert "logs:\na\n[1]\nb\n<class 'range'>\nLast output" in ordered
    assert (refused.count("beside"), refused.count("[nan]")) == (1, 1)
    assert "\nx\nNote: A displayed image/png was left out" in noted
    assert (frame.count("money"), frame.endswith("[{'eur': 40}]")) == (1, True)
    assert not any(main.model.sizes)


@pytest.mark.parametrize(("mode", "output"), [("notebook", "[nan]"), ("script", "None")])
def test_a_mode_is_described_and_used(mode, output):
    executor = CodeExecutor(mode=mode)
    programs = f"n = 2\n{NOT_A_NUMBER}", "final_answer(n)"
    with agent(*programs, executor=executor, instructions=executor.instructions) as main:
        assert main.run("go") == 2
    assert main.model.read[1].endswith(f"logs:\nLast output from code snippet:\n{output}")
    assert f"runs as a {mode}" in main.system_prompt


def test_a_callback_shows_the_model_each_steps_images():
    forms = [{"image/png": data} for data in (png(4096, 2), png(6000, 6000), png()[:40])]
    cmyk = """
import io, PIL.Image
PIL.Image.new('CMYK', (5, 5)).save(file := io.BytesIO(), 'JPEG')
display({'image/jpeg': file.getvalue()}, raw=True)
"""
    programs = DRAWING + FAILING, "1", f"display(*{forms}, raw=True){cmyk}", "final_answer(1)"
    executor = CodeExecutor()
    with agent(*programs, executor=executor, step_callbacks=[executor.show_images]) as main:
        main.run("go")
    assert main.model.sizes == [[], [(3, 2)], [], [(2048, 1), (5, 5)]]
    assert main.model.read[3].endswith("Images left out, as damaged or too large: 2.")
