"""One notebook, run in a session and in a real Jupyter kernel, shows the same in both."""

import asyncio
import base64
import dataclasses
import io
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path

import PIL.Image
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager

from remote_runtime.protocol.messages import is_binary_type

_, *PIECES = re.split(
    r"^# %% (.*)\n",
    (Path(__file__).parent.parent / "fixtures/notebook.txt").read_text("utf-8"),
    flags=re.MULTILINE,
)
CELLS = list(zip(PIECES[::2], PIECES[1::2], strict=True))

PLAIN, PLOTLY = "text/plain", "application/vnd.plotly.v1+json"
DISPLAY = "<display>"
KERNEL_SETUP = """
import sys, types
# Plotly displays nothing unless nbformat is installed, though it only reads its version.
sys.modules["nbformat"] = types.SimpleNamespace(__version__="5.0")
"""

# What cannot be the same in two processes, and what stands in for it.
VARYING = {
    r"\r\n": "\n",  # Jupyter runs commands in a terminal.
    r"( object)? at 0x[0-9a-fA-F]+": "",
    r"[\d.e+]+ [mμn]?s\b": "<time>",
    r"The slowest run took .*\n": "",
    r"Matplotlib is building the font cache.*\n": "",
    r"\S*bash\S*(?=: line \d)": "<script>",
    r"\S+\.py:(?=\d+: \w+Warning)": "<cell>:",
}


@dataclasses.dataclass
class Shown:
    stdout: str = ""
    """With a mark at the place of each display."""
    stderr: str = ""
    error: str | None = None
    displays: list[dict] = dataclasses.field(default_factory=list)

    def print(self, stream, text):
        setattr(self, stream, getattr(self, stream) + text)

    def display(self, forms):
        self.stdout += DISPLAY
        self.displays.append({name: comparable(name, forms[name]) for name in forms})

    def without_what_varies(self, folder):
        def steady(text):
            for pattern, replacement in {re.escape(folder): "<folder>", **VARYING}.items():
                text = re.sub(pattern, replacement, text) if isinstance(text, str) else text
            return text

        displays = [
            {name: steady(content) if name == PLAIN else content for name, content in each.items()}
            for each in self.displays
        ]
        return Shown(steady(self.stdout), steady(self.stderr), self.error, displays)


def comparable(mime_type, content):
    if mime_type == PLOTLY:
        return content["data"], content["layout"]
    if is_binary_type(mime_type) and isinstance(content, str):
        content = base64.b64decode(content)
    if mime_type == "image/png":
        picture = PIL.Image.open(io.BytesIO(content))
        return picture.size, hash(picture.tobytes())
    return content


# Where we differ on purpose: by cell, what we have in place of Jupyter's. `displays` makes ours
# out of Jupyter's.
def with_text(*texts):
    return lambda theirs: [forms | {PLAIN: text} for forms, text in zip(theirs, texts, strict=True)]


UNKNOWN_MAGIC = (
    "SyntaxError: the magic `%no_such_magic` is not supported; "
    "write it as plain Python, or as `!command` (line 1)"
)
DIFFERENCES = {
    # Plain text is `repr`, where IPython has a printer of its own.
    "a class": {"displays": with_text("<class 'int'>")},
    "a class has none of its instances' forms": {
        "displays": with_text("<class '__main__.Report'>")
    },
    "a long list": {"displays": with_text(repr(list(range(100, 130))))},
    # Every display has plain text.
    "one form only": {"displays": with_text("<text/html>", "<text/markdown>")},
    "plotly": {"displays": with_text("<plotly figure: bar, titled 'Sales'>")},
    "plotly as the last expression": {
        "displays": with_text("<plotly figure: bar, titled 'Sales'>")
    },
    # A figure is not shown twice.
    "an open figure as the last expression": {"stdout": DISPLAY, "displays": lambda two: two[:1]},
    # What is wrong is said once, in a note or in the error.
    "a method of the wrong type": {"stderr": ""},
    "a variable that is not set": {"stderr": ""},
    "an unknown magic": {"stderr": "", "error": UNKNOWN_MAGIC},
    # The program does not go on in the wrong folder.
    "a folder that is not there": {
        "stdout": "",
        "error": "FileNotFoundError: [Errno 2] No such file or directory: 'nowhere'",
    },
    # The error does not repeat the script.
    "bash that fails": {
        "error": "subprocess.CalledProcessError: Command '%%bash' returned non-zero exit status 4."
    },
}


def expected(name, theirs):
    changes = dict(DIFFERENCES.get(name, {}))
    if "displays" in changes:
        changes["displays"] = changes["displays"](theirs.displays)
    assert all(getattr(theirs, field) != changes[field] for field in changes), name
    return dataclasses.replace(theirs, **changes)


@asynccontextmanager
async def jupyter_kernel(folder):
    (work := folder / "work").mkdir()
    private = (
        "HOME",
        "IPYTHONDIR",
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
    )
    env = dict.fromkeys(private, str(folder)) | {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
    manager = AsyncKernelManager(
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[], data_dir=str(folder)),
        connection_file=str(folder / "kernel.json"),
        transport="ipc",
        ip=str(folder / "ipc"),
    )
    await manager.start_kernel(cwd=work, env=env)
    client = manager.client()
    try:
        client.start_channels(hb=False)
        await client.wait_for_ready()
        yield client
    finally:
        client.stop_channels()
        await manager.shutdown_kernel(now=True)


async def run_in_jupyter(folder):
    async def run(code):
        shown = Shown()

        def receive(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                shown.print(content["name"], content["text"])
            elif "data" in content:
                shown.display(content["data"])

        reply = await kernel.execute_interactive(code, output_hook=receive, stop_on_error=False)
        if reply["content"]["status"] != "ok":
            shown.error = "{ename}: {evalue}".format_map(reply["content"])
            shown.error = re.sub(r"\(\d+\.py, (line \d+)\)$", r"(\1)", shown.error)
        return shown.without_what_varies(str(folder / "work"))

    async with jupyter_kernel(folder) as kernel:
        assert await run(KERNEL_SETUP) == Shown()
        return {name: await run(code) for name, code in CELLS}


async def run_in_a_session(runtime):
    async def run(code):
        result, shown, position = await session.run(code), Shown(), 0
        characters = [(entry.stream, each) for entry in result.logs for each in entry.text]
        for output in [*result.outputs, None]:
            end = output and output.log_position
            for stream, character in characters[position:end]:
                shown.print(stream, character)
            if output:
                shown.display(output.data)
            position = end
        shown.error = result.error and result.error.message
        return shown.without_what_varies(folder)

    async with runtime.session(mode="notebook") as session:
        folder = (await session.run("print(__import__('os').getcwd(), end='')")).stdout
        return {name: await run(code) for name, code in CELLS}


async def test_a_notebook_shows_what_it_shows_in_jupyter(local, tmp_path_factory):
    folder = tmp_path_factory.mktemp("k")  # A socket's path must be short.
    async with asyncio.TaskGroup() as both:
        jupyter = both.create_task(run_in_jupyter(folder))
        session = both.create_task(run_in_a_session(local))
    theirs, ours = jupyter.result(), session.result()

    assert len(theirs) == len(CELLS) >= 80
    assert DIFFERENCES.keys() <= theirs.keys()
    wanted = {name: expected(name, shown) for name, shown in theirs.items()}
    unlike = [name for name in wanted if ours[name] != wanted[name]]
    assert {name: vars(ours[name]) for name in unlike} == {
        name: vars(wanted[name]) for name in unlike
    }
