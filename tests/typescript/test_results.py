"""What a program gives, what it declares, and how it loads modules."""

import pytest

from remote_runtime.languages.typescript import compile_program
from tests.typescript.node import needs_node, run_jobs


def run(source):
    return run_jobs([{"body": compile_program(source).body}])[0]


@needs_node
@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("", None),
        ("// nothing", None),
        ("const a = 1", None),
        ("1 + 1", 2),
        ("1, 2", 2),
        ("-2 as number ** 2", 4),
        ("const a = 2\na * 2; // four", 4),
        ("const a = 2\na // two\n;;\ntype T = 1\ninterface I {}\nexport {}", 2),
        ("if (true) return 1\n2", 1),
        ("await Promise.resolve(3) as number", 3),
        ("await\nPromise.resolve(3)", 3),
        ("<number>\n3", 3),
        ("{a: 1, b: 2}", {"a": 1, "b": 2}),
        ("const n = 1\n{a: n};", {"a": 1}),
        ("const a = 1, b = 2;\n{a, b}", {"a": 1, "b": 2}),
        ("const a = 1;\n{a}", {"a": 1}),
        ("const a = {b: 1};\n{\n  ...a,\n  c: [2],\n}", {"b": 1, "c": [2]}),
        ("{a: {b: String(1)}}", {"a": {"b": "1"}}),
        ("{}", {}),
        ("{ const a = 1; a }", None),
        ("{ if (true) { return 5 } }", 5),
        ("if (true) {}\n[1, 2]", [1, 2]),
        ("function f() { return 1 }\n[f()]", [1]),
        ("function f() { return 1 }\n(f() + 1)", 2),
        ("class A {}\n[A.name]", ["A"]),
        ("const f = () => {}\n[typeof f]", ["function"]),
        ("let n = 1\nn++\n[n]", [2]),
        ("const n = 1 as number\n[n]", [1]),
        ("function main() { return 1 }", 1),
        ("export async function main(): Promise<T> { return 1 }\ntype T = 1", 1),
        ("import { sep } from 'node:path'\nasync () => sep", "/"),
        ("(function () { return 1 });", 1),
        ("async function () { return 1 }", 1),
        ("function a() { return 1 }\nfunction b() { return 2 }", None),
        ("const a = 1; () => a", 1),
        ("export default 1 + 1", 2),
        ("export default { a: 1 } as const;\n5", {"a": 1}),
        ("export default () => late\nconst late = 3 // end", 3),
        ("export default function () { return 1 }\n(2)", 1),
        ("export default function f(n = 3) { return n ? n + f(n - 1) : 0 }", 6),
        ("export default function f(): 1;\nexport default function f() { return 1 }", 1),
        ("export default class A { constructor() { throw 1 } }", None),
        ("const f = () => 4; export { f as default }", 4),
        ("import { sep } from 'node:path'; let s: typeof sep; export { sep as default }", "/"),
        ("export = () => 4", 4),
        ("interface I {}\nexport default I", None),
        ("import path = require('node:path')\npath.sep", "/"),
        ("import.meta.url", "file:///program.ts"),
        ("import e from 'echo'; e", {"names": ["default"]}),
        (
            "import e, { type T, unused } from 'echo' with {\ntype: 'json' }; e",
            {"names": ["default"], "attributes": {"type": "json"}},
        ),
        ("'a\0b\u2028'", "a\0b\u2028"),
    ],
)
def test_result(source, value):
    outcome = run(source)
    assert outcome.get("error") is None
    assert outcome.get("value") == value


@needs_node
@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("interface A {\n a: 1\n}\nenum E {\n A,\n}\nthrow new Error()", 7),
        ("enum E {\n A,\n B = missing(),\n}", 3),
        ("class A {\n b = this.a.b.c\n constructor(public a: 1) {}\n}\nnew A(1)", 2),
        ("const a = 1\nmissing()\nimport {\n sep\n} from 'node:path'", 2),
    ],
)
def test_an_error_is_raised_on_its_own_line(source, line):
    assert run(source)["line"] == line


@needs_node
def test_a_used_name_must_be_exported():
    assert "nothing" in run("import { nothing } from 'node:path'; nothing")["error"]


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("const a = 1, { b, c: [d, ...e], f = g, [h]: i, ...j } = k; let l", "a b d e f i j l"),
        ("if (a) { var b; let c; function d() { var e } } for (var f of g) for (let h;;);", "b f"),
        ("function a() {} class B { static { var c } } enum D {} function* e() {}", "a B D e"),
        ("export const a = 1; export default function b() {}", "a b"),
        ("export default () => { var a }", ""),
        ("namespace A.B { var c } namespace T { type U = 1 } declare var d: 1", "A"),
        ("import a, { b as c, type D, E } from 'm'; import * as f from 'm'; 1 as E", "a c f"),
        ("var a; var a; enum E {} enum E {} const größe = 1", "a E größe"),
    ],
)
def test_declared(source, names):
    assert compile_program(source).declared == tuple(names.split())


def test_columns_are_kept_where_types_are_only_erased():
    assert compile_program("let a: 'é' = 1;").body == "let a      = 1;"
