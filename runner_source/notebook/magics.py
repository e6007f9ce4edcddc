"""What `!command` and the supported magics do. They print what they print in Jupyter."""

from __future__ import annotations

import ast
import getopt
import os
import re
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

from runner_source.notebook.syntax import translate

_PLACEHOLDER = re.compile(
    r"'|\{\{|\}\}|\$\$|(?<!\$)\{(?P<expression>[^{}]+)\}|\$(?P<name>[A-Za-z_]\w*(?:\.\w+)*)"
)
_TIMEIT_OPTION = re.compile(r"-(?:([nrp]) ?(\d+)|[qo]+)(?:\s+|$)")
_UNITS = (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6), ("ns", 1e-9))
_TIMEIT_RUNS = 7
_TIMED = "<timed>"


class UsageError(Exception):
    """A magic was given arguments that it cannot use."""

    __module__ = "builtins"


class Lines(list[str]):
    """What `lines = !command` gives. Its properties join them by newlines and by spaces."""

    n = property("\n".join)
    s = property(" ".join)

    def __reduce__(self) -> tuple[Any, ...]:
        """Nothing could import this class, so it is pickled as a list."""
        return list, (self[:],)


class Timings(NamedTuple):
    """What `%timeit -o` gives. The times are seconds for one loop."""

    average: float
    stdev: float
    best: float
    worst: float
    loops: int
    repeat: int
    timings: list[float]

    def __repr__(self) -> str:
        runs, loops = self.repeat, self.loops
        return (
            f"{_duration(self.average)} ± {_duration(self.stdev)} per loop (mean ± std. dev. of "
            f"{runs} run{'s' * (runs != 1)}, {loops:,} loop{'s' * (loops != 1)} each)"
        )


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
        usage = "%%bash takes only `--no-raise-error` and `-s ARGUMENTS`"
        options, words = _options(_expand(arguments), "s", "no-raise-error", usage)
        # As an argument, a script could not be long. On stdin, its own commands could swallow it.
        with tempfile.NamedTemporaryFile(prefix="bash-") as file:
            file.write(script.encode())
            file.flush()
            status = subprocess.run([_shell(), file.name, *words]).returncode
        if status and "--no-raise-error" not in options:
            raise subprocess.CalledProcessError(status, "%%bash")

    def matplotlib(self, _: str) -> None:
        """Figures are always shown inline."""

    def cd(self, arguments: str) -> None:
        options, words = _options(_expand(arguments), "q", "quiet", "write `%cd FOLDER`")
        target = " ".join(words)
        target = {"": self._work_folder, "-": self._previous_folder}.get(target, target)
        before = os.getcwd()
        os.chdir(os.path.expanduser(target))
        self._previous_folder, os.environ["PWD"] = before, os.getcwd()
        if not options:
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
        usage = "write `%%writefile NAME` or `%%writefile -a NAME`"
        options, words = _options(_expand(arguments), "a", "append", usage)
        if len(words) != 1:
            raise UsageError(usage)
        name = words[0]
        path = os.path.expanduser(name)
        action = "Appending to" if options else "Overwriting"
        print(action if os.path.exists(path) else "Writing", name)
        with open(path, "a" if options else "w", encoding="utf-8") as file:
            file.write(text if text.endswith("\n") else f"{text}\n")

    def time(self, statement: str) -> object:
        caller = sys._getframe(1)
        tree = ast.parse(_as_python(statement, caller.f_lineno), _TIMED)
        last = tree.body[-1] if tree.body and not statement.endswith(";") else None
        value: ast.expr = ast.Constant(None, lineno=1, col_offset=0)
        if isinstance(last, ast.Expr):
            value, tree.body = last.value, tree.body[:-1]
        body = compile(tree, _TIMED, "exec", dont_inherit=True)
        expression = compile(ast.Expression(value), _TIMED, "eval", dont_inherit=True)
        outer, inner = caller.f_globals, caller.f_locals
        # A comprehension in the statement would not see a function's variables otherwise.
        scopes = outer if inner is outer else {**outer, **inner}, inner
        stopwatch = _Stopwatch()
        try:
            exec(body, *scopes)
            return eval(expression, *scopes)
        finally:
            stopwatch.report()

    def time_the_rest(self) -> None:
        self._stopwatch = _Stopwatch()

    def timeit(self, arguments: str, cell: str | None = None) -> Timings | None:
        options: dict[str, int] = {}
        while option := _TIMEIT_OPTION.match(arguments):
            options.update(dict.fromkeys(option[1] or option[0], int(option[2] or 1)))
            arguments = arguments[option.end() :]
        caller = sys._getframe(1)
        setup, statement = "", _as_python(arguments, caller.f_lineno)
        if cell is not None:
            setup, statement = statement, _as_python(textwrap.dedent(cell), caller.f_lineno + 1)
        timer = timeit.Timer(statement, setup, globals={**caller.f_globals, **caller.f_locals})
        loops, runs = options.get("n") or timer.autorange()[0], options.get("r") or _TIMEIT_RUNS
        each = [seconds / loops for seconds in timer.repeat(runs, loops)]
        mean, spread = statistics.fmean(each), statistics.pstdev(each)
        timings = Timings(mean, spread, min(each), max(each), loops, runs, each)
        if "q" not in options:
            print(timings)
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
        self._began = self._read()

    def _read(self) -> tuple[float, float, float]:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return time.perf_counter(), usage.ru_utime, usage.ru_stime

    def report(self) -> None:
        wall, user, system = (now - then for now, then in zip(self._read(), self._began))
        user_text, system_text, total_text = map(_duration, (user, system, user + system))
        print(f"CPU times: user {user_text}, sys: {system_text}, total: {total_text}")
        print(f"Wall time: {_duration(wall)}")


def _expand(text: str) -> str:
    """Fill in `{expression}` and `$name` from the program. What it lacks is left for the shell."""
    caller = sys._getframe(2)
    names, is_quoted = {**caller.f_globals, **caller.f_locals}, False

    def fill(placeholder: re.Match[str]) -> str:
        nonlocal is_quoted
        is_quoted ^= placeholder[0] == "'"
        if name := placeholder["name"]:
            is_ours = not is_quoted and name.partition(".")[0] in names
            return str(eval(name, names)) if is_ours else placeholder[0]
        if expression := placeholder["expression"]:
            convert = repr if expression.endswith("!r") else str
            return convert(eval(expression.removesuffix("!r").strip(), names))
        return placeholder[0][0]

    try:
        return _PLACEHOLDER.sub(fill, text)
    except Exception:  # Its braces are the shell's or awk's. Jupyter gives up in the same way.
        return text


def _options(text: str, letter: str, long_name: str, usage: str) -> tuple[set[str], list[str]]:
    """Split a magic's arguments into its options and its other words."""
    try:
        options, words = getopt.gnu_getopt(shlex.split(text), letter, [long_name])
    except (getopt.GetoptError, ValueError) as error:
        raise UsageError(f"{error}; {usage}") from None
    return {name for name, _ in options}, words


def _as_python(code: str, line: int) -> str:
    """Check the code that a magic is to time, so that an error names the program's own line."""
    python = translate("\n" * (line - 1) + code)
    return python if ast.parse(python, _TIMED).body else "pass"


def _shell() -> str:
    return shutil.which("bash") or "/bin/sh"


def _duration(seconds: float) -> str:
    if seconds >= 60:
        return "{}min {}s".format(*divmod(round(seconds), 60))
    unit, size = next((pair for pair in _UNITS if seconds >= pair[1]), _UNITS[-1])
    return f"{seconds / size:.3g} {unit}"
