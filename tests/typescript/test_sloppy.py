"""Scripts of plain JavaScript come through untouched, though TypeScript would frown on them."""

import pytest

from remote_runtime.languages.typescript import Options, compile_program

NAMES = """
    let static type of async package interface implements public private protected readonly
    any number string declare namespace module abstract get set as from using
"""
USES = """
var N = 1, a
N = f(N, [N], { N })
N.on("line", (N) => N * 2)
N[0] *= N[1] % 2
N++
for (N = 0; N < n && N > (a); N++);
for (const a of N) x = N in a ? N : !N
function f(N, a = N) { return N }
"""


def body_of(source):
    return compile_program(source, options=Options(is_script=True)).body


@pytest.mark.parametrize(
    "source",
    [
        r"x = 010 + 09 + '\1'",
        "with (Math) x = max(1, 2)",
        "rows: for (;;) { cells: while (1) continue rows }",
        "if (a) function f(b, b) { delete b }",
        "while (n-->0) x = a<b",
        "for (i=0;i<n>>1;i++) x = i<n&&j>(k)",
        "do x++; while (x < 3) y = 1",
    ],
)
def test_sloppy_syntax(source):
    assert body_of(source) == source


@pytest.mark.parametrize("name", NAMES.split())
def test_names_that_are_keywords_elsewhere(name):
    for use in USES.strip().splitlines():
        source = use.replace("N", name)
        if not source.startswith("let["):  # which starts a declaration in JavaScript too
            assert body_of(source) == source
