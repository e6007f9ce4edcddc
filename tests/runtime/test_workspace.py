"""A session's languages share one folder, and its shell keeps its state."""

import tempfile
from pathlib import Path

import pytest

from remote_runtime import AbortSignal, Limits, Runtime
from tests.support.endings import ending
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

SH, TS = {"language": "shell"}, {"language": "typescript"}


@needs_node
@pytest.mark.parametrize("provider", ["local", "no-bubblewrap", "unconfined", "e2b"], indirect=True)
async def test_each_language_has_its_own_interpreter_in_the_one_folder(runtime):
    options = {
        "inputs": {"n": [1], "raw": b"x"},
        "bindings": {"two": lambda: 2},
        "prelude": "p = 3",
    }
    async with runtime.session(**options) as session:
        await session.run("kept = p + two(); open('f', 'w').write('py')")
        shell = await session.run('kept=sh; cat f; echo " $n"; echo sh >f; echo home >~/.h', **SH)
        node = await session.run(
            "const kept = await two(); [n, require('fs').readFileSync('f')]", **TS
        )
        assert (shell.stdout, "`raw`" in shell.notes[0]) == ("py [1]\n", True)
        assert (node.value, node.files) == ([[1], b"sh\n"], {})

        crash = await session.run("import os; os._exit(1)")
        assert (crash.state_lost, crash.files_lost) == (True, False)
        assert "shell and typescript are untouched" in crash.state_note
        assert (await session.run("echo $kept; cat ~/.h", **SH)).stdout == "sh\nhome\n"
        assert (await session.run("kept", **TS)).value == 2
        assert (await session.run("[n, two(), 'kept' in dir()]")).value == [[1], 2, False]


@needs_node
async def test_a_working_folder_that_was_removed_is_made_again(local):
    writes = {
        "shell": ":>shell",
        "python": "open('python', 'w').close()",
        "typescript": "require('fs').writeFileSync('typescript', '')",
    }
    async with local.session() as session:
        for language, code in writes.items():
            await session.run(code, language=language)
        assert (await session.run('rm -r "$PWD"', **SH)).deleted_files == sorted(writes)
        assert await session.files.list() == []
        for language, code in writes.items():
            assert list((await session.run(code, language=language)).files) == [language]


async def test_limits_count_all_of_a_sessions_interpreters(local):
    hold = "python -c \"import time; held = b'x' * 80_000_000; time.sleep(0.5)\""
    async with local.session(limits=Limits(memory_bytes="160MiB")) as session:
        assert (await session.run(hold, **SH)).ok
        await session.run("held = b'x' * 80_000_000")
        assert ending(await session.run(hold.replace("0.5", "60"), **SH))[0] == "memory-limit"
        assert (await session.run("len(held)")).value == 80_000_000


@pytest.mark.parametrize("background", [False, True])
async def test_what_another_language_has_let_go_of_is_not_counted(local, background):
    hold = "python -c \"import time; held = b'x' * 90_000_000; print(); time.sleep(60)\""
    limits, signal = Limits(memory_bytes="160MiB"), AbortSignal()
    async with local.session(limits=limits, background=background) as session:
        await session.run(hold, signal=signal, on_log=lambda _: signal.abort(), **SH)
        assert (await session.run("import time\nheld = b'x' * 90_000_000\ntime.sleep(0.1)")).ok
        roomy = Limits(memory_bytes="1GiB")
        assert (await session.run(hold.replace("60", "0.3"), limits=roomy, **SH)).notes == []
        assert (await session.run("len(held)")).value == 90_000_000


async def test_a_folder_over_its_limit_takes_every_interpreter(local):
    async with local.session(limits=Limits(disk_bytes="1MiB")) as session:
        await session.run("kept = 1")
        fill = "for name in a b c; do head -c 500000 /dev/zero >$name; done"
        assert (await session.run(fill, **SH)).files_lost
        assert "NameError" in (await session.run("kept")).error.message


@pytest.mark.parametrize("provider", ["no-bubblewrap"], indirect=True)
@pytest.mark.own_runtime
async def test_a_second_interpreter_makes_its_mount_points_through_no_link(
    provider, tmp_path_factory
):
    outside = tmp_path_factory.mktemp("outside")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        (granted := Path(top, "a", "b")).mkdir(parents=True)
        plant = (
            f"import os\nos.rename({top!r}, '/dev/shm/x')\nos.symlink({str(outside)!r}, {top!r})"
        )
        async with Runtime(provider, read_only=[granted]) as runtime, runtime.session() as session:
            assert (await session.run(f"[ -d {granted} ]", **SH)).ok
            await session.run("kill -9 $PPID", **SH)
            (await session.run(plant)).raise_for_error()
            assert (await session.run("echo up", **SH)).stdout == "up\n"
    assert list(outside.iterdir()) == []


async def stdouts(runtime, *steps, **options):
    async with runtime.session(**SH, **options) as session:
        results = [await session.run(step) for step in steps]
    assert [result.notes for result in results] == [[]] * len(steps)
    return [result.stdout for result in results]


async def test_shell_keeps_its_variables_functions_and_folder(runtime):
    first = r"""
shopt -s extglob
plain=$'a "b"\n$(c) \xff'; export shown=1; list=(x 'y z'); declare -A map=([k]=v); declare -i n=2
readonly fixed=1; unset LANG given; IFS=:; umask 077; mkdir -p 'a b'; cd 'a b'
"""
    second = "greet() { case $1 in @(x|y)) echo hi $1;; esac; }"
    third = r"""
[ "$plain" = $'a "b"\n$(c) \xff' ] && n+=1 && echo "${list[*]}" ${map[k]} $n
echo ${LANG-none} ${given-none}
greet x; sh -c 'echo $shown ${plain-unexported}'; readonly fixed=2; umask; basename "$PWD"
"""
    outputs = await stdouts(runtime, first, second, third, inputs={"given": "x"})
    assert outputs[2] == "x:y z v 3\nnone none\nhi x\n1 unexported\n0077\na b\n"


@pytest.mark.parametrize(
    ("ending_code", "printed", "status"),
    [
        ("set -euo pipefail; false", "", 1),
        ("set -u; echo $missing", "", 127),
        ("f() { exit 3; }; f", "", 3),
        ("trap 'echo bye $?' EXIT; trap 'echo error' ERR; set -e; false", "error\nbye 1\n", 1),
        ("trap 'echo bye; exit 4' EXIT INT; (trap 'echo inner' 0)", "inner\nbye\n", 4),
        ("trap 'echo never' EXIT; trap - EXIT; exit 0", "", 0),
        (
            "set -eu; trap 'echo never' ERR; trap '' HUP; trap : EXIT; trap >/dev/null; exit 5",
            "",
            5,
        ),
        ("set -- a b; trap 'echo $@' EXIT; exit", "a b\n", 0),
        ("trap 'echo a' EXIT; old=$(trap -p EXIT); trap 'echo b' EXIT; eval \"$old\"", "a\n", 0),
        ("trap 'echo a' EXIT; trap 'echo never' ERR; trap - ERR; false; :", "a\n", 0),
        ("f() { trap 'echo b' RETURN; echo a; }; f; trap 'echo c' EXIT", "a\nb\nb\nc\n", 0),
        ("echo 'trap \"echo a\" EX''IT' >lib; . ./lib", "a\n", 0),
        (
            "g() { local kept=3 missing=x; exit 1; }; f() { local kept=2 PATH=; g; }; kept=4 f",
            "",
            1,
        ),
        ("my-f() { :; }; set -o posix", "", 0),
        ("shopt -s extglob\nf() { case a in +(a)) ;; esac; }\nshopt -u extglob", "", 0),
        ("set -xC; exec >/dev/null", "", 0),
    ],
)
async def test_options_traps_and_exit_last_one_step(local, ending_code, printed, status):
    async with local.session(**SH) as session:
        first = await session.run(f"kept=1; {ending_code}")
        second = await session.run("false; false | cat && echo $kept$missing $-")
    assert (first.stdout, first.exit_code, first.notes) == (printed, status, [])
    assert (second.stdout, second.stderr, second.state_lost) == ("1 hBc\n", "", False)
    assert "__save" not in first.stderr


async def test_a_shell_step_that_saves_nothing_leaves_the_state_before_it(local):
    async with local.session(**SH) as session:
        await session.run("kept=1")
        replaced = await session.run("kept=2; exec true", inputs={"given": "$x"})
        await session.run("kept=3; sleep 60", limits=Limits(wall_seconds=0.2))
        assert "not kept" in replaced.notes[0]
        assert (await session.run("echo $kept $given")).stdout == "1 $x\n"


async def test_shell_without_bash_keeps_what_is_exported():
    async with Runtime(env={"PATH": "/nowhere"}) as runtime:
        steps = ["export kept='a b'; cd /tmp; exit 1", 'echo "$kept" $PWD']
        assert (await stdouts(runtime, *steps))[1] == "a b /tmp\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            "import sys, pathlib\nprint((pathlib.Path(__file__).parent / sys.argv[1]).read_text())",
        ),
        ("shell", 'cat "$(dirname "$0")/$1"; echo'),
        pytest.param(
            "typescript",
            "console.log(require('fs').readFileSync(`${__dirname}/${process.argv[2]}`, 'utf8'))",
            marks=needs_node,
        ),
    ],
)
async def test_a_script_finds_its_neighbours_and_its_arguments(local, language, code):
    options = {"language": language, "mode": "script", "files": {"a $b": b"near"}, "args": ["a $b"]}
    async with local.session() as session:
        for result in (await local.run(code, **options), await session.run(code, **options)):
            assert (result.stdout, result.files, result.notes) == ("near\n", {}, [])
        assert [entry.name for entry in await session.files.list()] == ["a $b"]


async def test_the_folder_of_another_product_gets_a_note(local):
    result = await local.run("open('/mnt/data/report.csv', 'w')")
    assert "relative names" in result.notes[0]


async def test_only_a_blank_figure_gets_a_note(local):
    async with local.session() as session:
        await session.run("import matplotlib.pyplot as plt\nplt.plot([1, 2])")
        blank = await session.run("plt.title('a'); plt.tight_layout(); plt.gcf().savefig('a.png')")
        drawn = await session.run("plt.bar(['a'], [1]); plt.savefig('a.png')")
    assert ("blank" in blank.notes[0], drawn.notes) == (True, [])


async def test_figures_can_be_kept_open(local):
    async with local.session(keep_figures=True) as session:
        steps = [
            "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()",
            "plt.savefig('chart.png'); len(plt.gca().lines)",
            "plt.title('changed');",
        ]
        results = [await session.run(step) for step in steps]
    assert [(len(it.images), it.notes) for it in results] == [(1, []), (0, []), (1, [])]
    assert results[1].value == 1


async def test_a_module_that_has_just_been_written_is_found(local):
    freeze = "import os\nos.utime('.', (0, 0))\n"  # as if the folder's time had not yet ticked
    async with local.session() as session:
        for name in ("first", "second"):
            await session.files.write(f"{name}.py", f"name = {name!r}")
            assert (await session.run(f"{freeze}import {name}\n{name}.name")).value == name
