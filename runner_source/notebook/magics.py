"""What `!command` and the supported magics do. They print what they print in Jupyter."""

from __future__ import annotations

import getopt
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import textwrap
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\$\$|(?<!\$)\{([^{}]+)\}|\$([A-Za-z_][\w.]*\w|[A-Za-z_])")
_TIMEIT_OPTION = re.compile(r"-(?:([nrp]) ?(\d+)|([qo]))\s*")
_UNITS = (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6), ("ns", 1e-9))
_TIMEIT_RUNS = 7


class UsageError(Exception):
    """A magic was given arguments that it cannot use."""

    __module__ = "builtins"


class Lines(list[str]):
    """What `lines = !command` gives. Its properties join them by newlines and by spaces."""

    n = property("\n".join)
    s = property(" ".join)


class Timings(NamedTuple):
    """What `%timeit -o` gives. The times are seconds for one loop."""

    average: float
    stdev: float
    best: float
    worst: float
    loops: int
    repeat: int
    timings: list[float]


class Magics:
    """Translated code calls these methods directly, so the caller's frame has its variables."""

    def __init__(self, note: Callable[[str], None], work_folder: str) -> None:
        self._note = note
        self._work_folder = self._previous_folder = work_folder
        self._stopwatch: _Stopwatch | None = None

    def finish(self) -> None:
        """Call when the program is over."""
        if self._stopwatch is not None:
            self._stopwatch.report()
            self._stopwatch = None

    def shell(self, command: str) -> None:
        self._run(_expand(command), stdout=None)

    def capture(self, command: str) -> Lines:
        return Lines(self._run(_expand(command), stdout=subprocess.PIPE).splitlines())

    def bash(self, arguments: str, script: str) -> None:
        if arguments not in ("", "--no-raise-error"):
            raise UsageError("%%bash takes no option here but --no-raise-error")
        # A command that reads its input would swallow the rest of a script that came on stdin.
        status = subprocess.run([_shell(), "-c", script]).returncode
        if status and not arguments:
            raise subprocess.CalledProcessError(status, "%%bash")

    def matplotlib(self, _: str) -> None:
        """Figures are always shown inline."""

    def cd(self, arguments: str) -> None:
        text = _expand(arguments)
        is_quiet, target = text.split()[:1] == ["-q"], text.removeprefix("-q").strip().strip("'\"")
        target = {"": self._work_folder, "-": self._previous_folder}.get(target, target)
        before = os.getcwd()
        os.chdir(os.path.expanduser(target))
        self._previous_folder, os.environ["PWD"] = before, os.getcwd()
        if not is_quiet:
            print(os.getcwd())

    def env(self, arguments: str) -> dict[str, str] | str | None:
        text = _expand(arguments)
        if not text:
            return dict(os.environ)
        name, *value = re.split(r"\s*=\s*|\s+", text, maxsplit=1)
        if value:
            os.environ[name] = value[0]
            print(f"env: {name}={value[0]}")
            return None
        if name not in os.environ:
            raise UsageError(f"Environment does not have key: {name}")
        return os.environ[name]

    def writefile(self, arguments: str, text: str) -> None:
        try:
            options, (name,) = getopt.gnu_getopt(shlex.split(_expand(arguments)), "a", ["append"])
        except (getopt.GetoptError, ValueError):
            raise UsageError("write `%%writefile NAME` or `%%writefile -a NAME`") from None
        path = os.path.expanduser(name)
        action = "Appending to" if options else "Overwriting"
        print(action if os.path.exists(path) else "Writing", name)
        with open(path, "a" if options else "w", encoding="utf-8") as file:
            file.write(text if text.endswith("\n") else f"{text}\n")

    def time(self, statement: str) -> object:
        caller = sys._getframe(1)
        try:
            code = compile(statement, "<timed>", "eval", dont_inherit=True)
        except SyntaxError:
            code = None
        code = code or compile(statement, "<timed>", "exec", dont_inherit=True)
        stopwatch = _Stopwatch()
        try:
            return eval(code, caller.f_globals, caller.f_locals)
        finally:
            stopwatch.report()

    def time_the_rest(self) -> None:
        self._stopwatch = _Stopwatch()

    def timeit(self, arguments: str, cell: str | None = None) -> Timings | None:
        options: dict[str, int] = {}
        while option := _TIMEIT_OPTION.match(arguments):
            options[option[1] or option[3]] = int(option[2] or 1)
            arguments = arguments[option.end() :]
        caller = sys._getframe(1)
        setup, statement = ("", arguments) if cell is None else (arguments, textwrap.dedent(cell))
        timer = timeit.Timer(statement, setup, globals={**caller.f_globals, **caller.f_locals})
        loops, runs = options.get("n") or timer.autorange()[0], options.get("r") or _TIMEIT_RUNS
        each = [seconds / loops for seconds in timer.repeat(runs, loops)]
        mean, spread = statistics.fmean(each), statistics.pstdev(each)
        if "q" not in options:
            print(
                f"{_duration(mean)} ± {_duration(spread)} per loop (mean ± std. dev. of "
                f"{runs} run{'s' * (runs != 1)}, {loops:,} loop{'s' * (loops != 1)} each)"
            )
        timings = Timings(mean, spread, min(each), max(each), loops, runs, each)
        return timings if "o" in options else None

    def _run(self, command: str, stdout: int | None) -> str:
        """As in Jupyter, both of its streams go to stdout, and its failure is no error."""
        argv = [_shell(), "-c", command]
        done = subprocess.run(argv, stdout=stdout, stderr=subprocess.STDOUT)
        vars(sys.modules["__main__"])["_exit_code"] = done.returncode
        if done.returncode:
            self._note(f"`!{command:.100}` exited with status {done.returncode}.")
        return (done.stdout or b"").decode(errors="replace")


class _Stopwatch:
    def __init__(self) -> None:
        self._began, self._times = time.perf_counter(), os.times()

    def report(self) -> None:
        wall, times = time.perf_counter() - self._began, os.times()
        user, system = times.user - self._times.user, times.system - self._times.system
        user_text, system_text, total_text = map(_duration, (user, system, user + system))
        print(f"CPU times: user {user_text}, sys: {system_text}, total: {total_text}")
        print(f"Wall time: {_duration(wall)}")


def _expand(text: str) -> str:
    """Fill in `{expression}` and `$name` from the program. What it lacks is left for the shell."""
    caller = sys._getframe(2)

    def fill(placeholder: re.Match[str]) -> str:
        expression = placeholder[1] or placeholder[2]
        if expression is None:
            return placeholder[0][0]
        is_quoted = placeholder[2] and text.count("'", 0, placeholder.start()) % 2
        names: dict[str, Any] = {**caller.f_globals, **caller.f_locals}
        if is_quoted or (placeholder[2] and expression.partition(".")[0] not in names):
            return placeholder[0]
        return str(eval(expression.strip(), names))

    try:
        return _PLACEHOLDER.sub(fill, text)
    except Exception:  # Its braces are the shell's or awk's. Jupyter gives up in the same way.
        return text


def _shell() -> str:
    return shutil.which("bash") or "/bin/sh"


def _duration(seconds: float) -> str:
    unit, size = next((pair for pair in _UNITS if seconds >= pair[1]), _UNITS[-1])
    return f"{seconds / size:.3g} {unit}"
