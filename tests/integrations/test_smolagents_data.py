"""What works on smolagents' stock executor works on ours."""

import io

import numpy as np
import PIL.Image
import pytest
from smolagents import AgentImage, LocalPythonExecutor, tool

from remote_runtime import Limits, RunFailedError
from remote_runtime.integrations.smolagents import CodeExecutor
from tests.integrations.samples import SALES, SAMPLES, assert_same, image
from tests.integrations.test_smolagents import agent


def outcome(executor, programs, **variables):
    """The answer, and what the tool was given."""
    received = []

    @tool
    def echo(value: object) -> object:
        """Gives its argument back.

        Args:
            value: Anything.
        """
        received.append(value)
        return value

    with agent(*programs, executor=executor, tools=[echo]) as main:
        answer = main.run("go", additional_args=variables)
    assert not [step.error for step in main.memory.steps[1:] if step.error]
    return [answer.to_raw() if isinstance(answer, AgentImage) else answer, received]


def compare(ours, programs, **variables):
    stock = LocalPythonExecutor(["numpy", "pandas", "matplotlib.*", "PIL.*", "io"])
    expected = outcome(stock, programs, **variables)
    assert_same(outcome(ours, programs, **variables), expected)
    return expected[0]


def test_every_kind_of_value_makes_every_crossing():
    programs = ["again = echo(value=echo(samples))", "final_answer(again)"]
    answer = compare(CodeExecutor(keep_types=True), programs, samples=SAMPLES)
    assert answer is SAMPLES


def test_an_analysis():
    programs = [
        "totals = echo(sales).groupby('shop').eur.sum()\ntotals",
        "weights[0] = 2\nsales.eur[sales.eur > 9].mean()",
        "final_answer({'table': sales.assign(eur=sales.eur * weights), 'top': totals.max()})",
    ]
    executor = CodeExecutor(keep_types=True)
    assert compare(executor, programs, sales=SALES, weights=np.ones(3))["top"] == 3.5


def test_images_and_series_need_no_option():
    programs = ["echo([eur * 2, {'a': float('nan')}])", "final_answer(echo(photo.rotate(180)))"]
    answer = compare(CodeExecutor(), programs, photo=image("P"), eur=SALES["eur"])
    assert (answer.mode, answer.size) == ("P", (9, 5))


def test_an_earlier_answer_can_be_given_back():
    programs, photo = ["final_answer(photo)"], AgentImage(image("LA"))
    assert_same(outcome(CodeExecutor(), programs, photo=photo)[0], image("LA"))


def test_by_default_frames_and_arrays_are_converted_as_released():
    records = SALES.to_dict("records")
    programs = [
        "import numpy, pandas\nassert type(echo(pandas.DataFrame(sales))) is type(sales) is list",
        "final_answer((pandas.DataFrame(sales), numpy.eye(1), {1: ones}))",
    ]
    got = outcome(CodeExecutor(), programs, sales=SALES, ones=np.ones(1))
    assert_same(got, [[records, [[1.0]], {"1": [1.0]}], [records]])


# The stock executor reads every attribute of a module that it imports, even deprecated ones.
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_figure_stays_open_between_steps():
    results = []
    programs = [
        "import io, matplotlib\nmatplotlib.use('agg')\nimport matplotlib.pyplot as plt\n"
        "plt.figure(figsize=(1, 1))\nplt.axis('off')\nlines = plt.plot([1, 2], color='red')",
        "file = io.BytesIO()\nplt.savefig(file)",
        "count = len(plt.gca().lines)\nplt.close()\nfinal_answer([count, file.getvalue()])",
    ]
    count, png = compare(CodeExecutor(on_result=results.append), programs)
    colours = {colour for _, colour in PIL.Image.open(io.BytesIO(png)).getcolors(10**4)}
    assert (count, (255, 0, 0, 255) in colours) == (1, True)
    assert [len(result.images) for result in results] == [1, 0, 0]


def test_typed_variables_are_put_back_after_a_loss():
    programs = "import os; os._exit(3)", "final_answer(photo.mode)"
    with agent(*programs, executor=CodeExecutor()) as main:
        assert main.run("go", additional_args={"photo": image("CMYK")}) == "CMYK"


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ({"thing": object(), "other": [1j, object()]}, "thing"),
        ({"not a name": 1}, "not a name"),
        ({"large": bytes(20_000)}, "message_bytes"),
    ],
)
def test_a_bad_argument_does_not_spoil_the_next_run(bad, problem):
    executor = CodeExecutor(keep_state=True, limits=Limits(message_bytes=10_000))
    programs = "kept = 1\nfinal_answer(0)", "1", "1", "final_answer(kept + good)"
    with agent(*programs, executor=executor) as main:
        main.run("first")
        for _ in range(2):
            with pytest.raises((ValueError, RunFailedError), match=problem):
                main.run("go", additional_args={"good": 2, **bad})
        assert main.run("again") == 3


def test_nor_do_arguments_that_are_too_large_together():
    executor = CodeExecutor(limits=Limits(message_bytes=10_000))
    with agent("1", "final_answer(1)", executor=executor) as main:
        with pytest.raises(RunFailedError, match="message_bytes"):
            main.run("go", additional_args={"a": bytes(6000), "b": bytes(6000)})
        assert main.run("again") == 1


def test_an_answer_that_is_too_large_to_decode_is_the_models_to_mend():
    executor = CodeExecutor(limits=Limits(decoded_bytes=10**7, code_bytes=100))
    large = "import PIL.Image\nfinal_answer(PIL.Image.new('1', (2000, 2000)))"
    with agent(large, "final_answer(1)", executor=executor) as main:
        assert main.run("go") == 1
    assert "over 10000000 bytes; send less, or raise decoded_bytes" in main.model.read[1]


@pytest.mark.parametrize(("message_bytes", "bound_mib"), [("64MiB", 320), ("128MiB", 640)])
def test_the_bound_on_decoding_rises_with_message_bytes(message_bytes, bound_mib):
    executor = CodeExecutor(limits=Limits(message_bytes=message_bytes))
    large = "import PIL.Image\nfinal_answer(PIL.Image.new('1', (13_000, 13_000)))"
    with agent(large, "final_answer(1)", executor=executor) as main:
        assert main.run("go") == 1
    assert f"over {bound_mib * 2**20} bytes; send less" in main.model.read[1]


def test_variables_may_have_the_names_of_builtins():
    names = {"exec": 1j, "globals": 2, "sys": 3}
    with agent("final_answer(exec + globals + sys)", executor=CodeExecutor()) as main:
        assert main.run("go", additional_args=names) == 5 + 1j
