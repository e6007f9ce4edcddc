"""What a TypeScript session keeps through a snapshot, a fork or the session store."""

import json
import os

import pytest

from remote_runtime import Limits, Runtime, SnapshotError
from remote_runtime.host.saving import transfer
from tests.saving import interpreters
from tests.saving.interpreters import bytes_stored_by, damage, snapshot_of, step
from tests.support.node import needs_node
from tests.test_versions import INTERPRETERS, NODES

pytestmark = [pytest.mark.shares_runtimes, needs_node]

OTHER_NODES = sorted((it for it in INTERPRETERS if it.variable == NODES), key=lambda it: it.release)


async def save(runtime, *steps, **options):
    return await interpreters.save(runtime, "typescript", *steps, **options)


async def resume(runtime, snapshot, code, **options):
    return await interpreters.resume(runtime, "typescript", snapshot, code, **options)


async def falsehoods(runtime, snapshot, claims, **options):
    """Those of the claims, one on each line, that do not hold in the restored session."""
    lines = claims.strip().splitlines()
    checks = ",".join(f"await (async () => {line})().catch(String)" for line in lines)
    result = await resume(runtime, snapshot, f"[{checks}]", **options)
    assert not result.state_lost, result.to_text()
    return {line: it for line, it in zip(lines, result.value, strict=True) if it is not True}


DATA = r"""
function makeData() {
  const bytes = new ArrayBuffer(16), text = Buffer.from("hello");
  return {
    primitives: [undefined, null, -0, NaN, -Infinity, 0.1, -(2n ** 70n), "\ud800", true],
    symbols: { [Symbol.for("a")]: Symbol.iterator },
    collections: [new Map([[{ k: 1 }, new Set([1, "1"])]]), new Date(5), /a\/b/giu],
    views: [new Float32Array(bytes, 4, 2).fill(1.5), new DataView(bytes), text, text.subarray(1)],
    odd: [[1, , 3], Object.assign([1], { extra: 2 }), Object.create(null), Object(1n), Object("s")],
    own: JSON.parse('{"__proto__": 1, "constructor": 2}'),
    long: ["é".repeat(70_000), "\ud800".repeat(70_000), "m".repeat(2000), Buffer.alloc(70_000, 1)],
    many: Array.from({ length: 20_000 }, (_, n) => (n ? n / 3 : -0)),
    marked: [Array(100).fill(0), new Uint8Array(100)].map((it) => Object.assign(it, { mark: 1 })),
  };
}
const data = makeData(), alias = data.collections[0], ring: any = { data };
ring.self = ring;
const error = Object.assign(new RangeError("far", { cause: ring }), { code: 7 });
const stack = error.stack;
const frozen = Object.freeze([Object.seal({ a: 1 })]), vast = new Array(1e9), never = new Date(NaN);
const hidden = Object.defineProperty(Array(100).fill(0), "id", { value: 1 });
const token = Symbol("token"), keyed = { [token]: 1 }, here = process.cwd() + "/file";
let chain: any = null;
for (let n = 0; n < 30_000; n++) chain = { next: chain };
globalThis.loose = 1;
var reads = 0;
const Blob = "Node has one too";
const lazy = { get value() { return ++reads } };
"""
OF_DATA = """
(require("assert").deepStrictEqual(data, makeData()), true)
alias === data.collections[0] && ring.self === ring && ring.data === data
data.views[0].buffer === data.views[1].buffer && (data.views[2][1] = 0) === data.views[3][0]
error instanceof RangeError && require("util").types.isNativeError(error) && error.stack === stack
error.cause === ring && error.code === 7 && Object.keys(error).join() === "code"
Object.isFrozen(frozen) && Object.isSealed(frozen[0]) && !Object.isFrozen(frozen[0])
vast.length === 1e9 && isNaN(never) && hidden.id === 1 && Object.keys(hidden).length === 100
keyed[token] === 1 && token.description === "token" && here === process.cwd() + "/file"
{ let n = 0; for (let at = chain; at; at = at.next) n++; return n === 30_000 }
loose === 1 && Blob === "Node has one too" && reads === 0 && lazy.value === 1
"""

CODE = """
import fs, { readFileSync } from "node:fs";
import * as path from "path";
import { EventEmitter } from "events";
const os = require("os"), { readFile } = require("fs").promises, util = await import("node:util");
fs.writeFileSync("lib.cjs", "exports.twice = (n) => 2 * n; exports.settings = { n: 1 }");
fs.writeFileSync("lib.mjs", "export const thrice = (n) => 3 * n");
const { twice, settings } = require("./lib.cjs"), { floor } = Math, log = console.log;
settings.n = 2;
enum Level { Low, High }
let rate = 2, built = 0;
function fib(n: number): number { return n < 2 ? n : fib(n - 1) + fib(n - 2) }
fib.note = "kept";
const scale = async (n: number) => { /* this is no use of `this` */ return n * rate };
const request = () => ({ arguments: 1 });
function* count() { yield rate }
function where() { return [require("path").sep, import.meta.dirname] }
const pure = (() => (n) => n + rate)();
const shop = { items: [1], add(n) { return this.items.push(n) }, *[Symbol.iterator]() { yield 1 } };
abstract class Shape {
  static made = 0;
  static all = new Map();
  constructor(readonly label: string) { Shape.made++; built++; Shape.all.set(label, this) }
  get title() { return this.label.toUpperCase() }
  describe() { return "shape" }
}
class Square extends Shape {
  colour = "#fff";
  constructor(public side: number) { super("square") }
  describe() { return `${super.describe()} ${this.side * rate}` }
}
class Failure extends Error { name = "Failure" }
class Bus extends EventEmitter {}
class Counter { #n = 0; next() { return ++this.#n } }
function Old(n) { this.n = n }
Old.prototype.get = function () { return this.n };
Shape.prototype.added = () => "added";
const square = new Square(3), failure = new Failure("no"), old = new Old(4);
"""
MORE_CODE = 'import { thrice } from "./lib.mjs"; class Map { static mine = true }'
OF_CODE = """
fs === require("fs") && readFileSync === fs.readFileSync && readFile === fs.promises.readFile
path.sep === "/" && os === require("os") && util === await import("node:util")
twice(2) === 4 && twice === require("./lib.cjs").twice && thrice(2) === 6 && settings.n === 2
floor === Math.floor && log === console.log && Level[Level.High] === "High"
fib(10) === 55 && fib.note === "kept" && scale.name === "scale" && await scale(2) === 4
[...count()][0] === 2 && where().join() === `/,${process.cwd()}` && pure(1) === 3
shop.add(2) === 2 && [...shop][0] === 1 && request().arguments === 1
square instanceof Shape && square.describe() === "shape 6" && square.title === "SQUARE"
built === 1 && Shape.made === 1 && Shape.all.get("square") === square && square.added() === "added"
new Square(1).colour === "#fff" && Shape.made === 2 && Map.mine && !(Shape.all instanceof Map)
failure instanceof Failure && failure.message === "no" && new Failure("x") instanceof Error
new Bus().on("x", () => {}).emit("x") && new Counter().next() === 1
old.get() === 4 && old instanceof Old
"""

UNSAVEABLE = {
    "promise": ("Promise.resolve(1)", "Promise"),
    "weak": ("new WeakMap()", "WeakMap"),
    "proxy": (
        "new Proxy({}, { ownKeys() { effects++ }, getPrototypeOf() { effects++ } })",
        "Proxy",
    ),
    "url": ("new URL('http://localhost')", "URL"),
    "generator": ("(function* () {})()", "Generator"),
    "iterator": ("[1].values()", "Array Iterator"),
    "shared": ("new Uint8Array(new SharedArrayBuffer(1))", "SharedArrayBuffer"),
    "emitter": ("new (class Bus extends EventEmitter {})()", "Bus"),
    "secretive": ("new (class { #n = 1; n() { return this.#n } })()", "#private"),
    "single": ("class { static #n = 1; static n() { return this.#n++ } }", "#private"),
    "eager": ("class { static n = effects++ }", "`effects`"),
    "mixed": ("class extends (() => Object)() {}", "parent"),
    "counter": ("(() => { let n = 0; return () => ++n })()", "`n`"),
    "shadow": ("((kept) => () => kept)(1)", "`kept`"),
    "looped": ("(() => { for (const n of [1]) return { f() { return n } } })()", "`n`"),
    "factory": ("((n) => class { get() { return n } })(1)", "`n`"),
    "arrow": ("new (class { f = () => this })()", "`this`"),
    "varargs": ("(function () { return () => arguments[0] })(1)", "`this`"),
    "evaluating": ("((n) => (name) => eval(name))(1)", "eval"),
    "heir": ("{ __proto__: { f() {} }, f() { super.f() } }", "super"),
    "namesake": ("function named(n) { return n && named(n - 1) }", "calls itself"),
    "bound": ("(() => 1).bind(null)", "bound"),
    "made": ("require('util').promisify(() => {})", "Node or a package"),
    "nameless": ("{ [Symbol('own')]: 1 }", "Symbol(own)"),
}


async def check_data(saving, restoring):
    snapshot = await save(saving, DATA)
    assert snapshot.skipped == {}
    assert await falsehoods(restoring, snapshot, OF_DATA) == {}


async def check_code(saving, restoring):
    snapshot = await save(saving, CODE, MORE_CODE)
    assert snapshot.skipped == {}
    again = await save(restoring, "1", snapshot=snapshot)
    assert again.skipped == {}
    assert await falsehoods(restoring, again, OF_CODE) == {}


async def check_what_is_skipped(runtime):
    holders = (f"const {name} = [kept, {code}];" for name, (code, _) in UNSAVEABLE.items())
    snapshot = await save(
        runtime,
        "const { EventEmitter } = require('events'); let effects = 0; function named() {}\n"
        f"{{ const kept = {{ n: 1 }}; globalThis.first = [kept, Promise.resolve()] }}\n"
        f"const kept = first[0]; {''.join(holders)} const last = [kept];\n"
        "Object.defineProperty(globalThis, 'computed', { get: () => effects++ }); 0",
    )
    reasons = {name: it for name, (_, it) in UNSAVEABLE.items()}
    reasons |= {"first": "Promise", "computed": "getter"}
    assert snapshot.skipped.keys() == reasons.keys()
    assert {name: it for name, it in snapshot.skipped.items() if reasons[name] not in it} == {}
    result = await resume(runtime, snapshot, "[last[0] === kept, kept.n, effects, typeof promise]")
    assert result.value == [True, 1, 1, "undefined"]
    assert "which could not be saved" in result.notes[0]


async def test_data_comes_back_as_it_was(runtime):
    await check_data(runtime, runtime)


async def test_functions_classes_and_modules_come_back(local):
    await check_code(local, local)


async def test_what_cannot_be_saved_is_named_and_costs_nothing_else(local):
    await check_what_is_skipped(local)


@pytest.mark.skipif(len(OTHER_NODES) < 2, reason=f"{NODES} lists fewer than two interpreters")
async def test_the_oldest_and_the_newest_node_read_each_other(monkeypatch):
    async with Runtime("local") as old, Runtime("local") as new:
        for runtime, node in ((old, OTHER_NODES[0]), (new, OTHER_NODES[-1])):
            monkeypatch.setenv("PATH", str(node.path.parent), prepend=os.pathsep)
            result = await runtime.run("process.versions.node", language="typescript")
            assert result.value == node.version
        for saving, restoring in ((old, new), (new, old)):
            await check_data(saving, restoring)
            await check_code(saving, restoring)
            await check_what_is_skipped(saving)
        snapshot = await save(
            new,
            "const plain = 1, half = new Float16Array(1), sets = new RegExp('[a]', 'v');"
            "const { globSync } = require('fs'), match = (text) => /[a]/v.test(text)",
        )
        result = await resume(old, snapshot, "plain")
    assert (result.value, result.state_lost) == (1, True)
    version = OTHER_NODES[0].version
    assert f"`half` (it needs Float16Array, which Node {version} lacks)" in result.notes[0]
    assert f"`sets` (Node {version} cannot make its RegExp" in result.notes[0]
    assert "`globSync` (it refers to node:fs.globSync, which is not here)" in result.notes[0]


async def test_a_variable_with_very_many_functions_is_left_out(local):
    snapshot = await save(local, "const many = Array.from({ length: 1001 }, () => () => 1), n = 1")
    assert snapshot.skipped == {"many": "it is or holds over 1000 functions, which cannot be saved"}


async def test_any_graph_comes_back_with_its_aliases(local):
    """Each variable is a way into one graph, and some of them also hold what cannot be saved."""
    code = """
    function makeGraph(seed) {
      const pick = (list) => list[(seed = (seed * 48271) % 2147483647) % list.length];
      const makers = [() => ({}), () => [], () => new Map(), () => new Set(), () => new Date(seed)];
      const nodes = Array.from({ length: 300 }, () => pick(makers)());
      for (let n = 0; n < 400; n++) {
        const from = pick(nodes), to = pick(nodes);
        if (from instanceof Map) from.set(to, pick(nodes));
        else if (from instanceof Set) from.add(to);
        else from[pick([0, 1, 2, "a", "b"])] = to;
      }
      return Array.from({ length: 100 }, () => pick(nodes));
    }
    function outline(roots) {
      const numbers = new Map(roots.map((it, n) => [it, n])), lines = [];
      const numberOf = (it) => numbers.get(it) ?? numbers.set(it, numbers.size + 100).get(it);
      for (const node of numbers.keys()) {
        const held = node instanceof Map || node instanceof Set ? [...node.entries()] : [];
        const own = Object.entries(node).map(([key, it]) => `${key}:${numberOf(it)}`);
        lines.push([node.constructor.name, node.getTime?.(), held.flat().map(numberOf), own]);
      }
      return JSON.stringify([roots.map(numberOf), lines]);
    }
    makeGraph(1).forEach((node, n, all) => {
      if (n % 10 === 0) globalThis[`bad${n}`] = [all[n + 1], [[[Promise.resolve()]]]];
      globalThis[`v${n}`] = node;
    });
    """
    snapshot = await save(local, code)
    assert snapshot.skipped.keys() == {f"bad{n}" for n in range(0, 100, 10)}
    code = "[makeGraph(1), Array.from({ length: 100 }, (_, n) => globalThis[`v${n}`])].map(outline)"
    expected, restored = (await resume(local, snapshot, code)).value
    assert restored == expected


async def test_declaring_works_after_a_restore_as_it_did_before(local):
    first = """
    const fixed = 1; let free = 1; var old = 1; class Kind { static n = 1 }
    function depth(n) { return n ? 1 + depth(n - 1) : 0 }
    function read() { return [fixed, free, old, Kind.n, depth(2)] }
    """
    steps = [
        "fixed = 2",
        "free = 2; var old; read()",
        "const fixed = 3; let free = 3; var old = 3; class Kind { static n = 3 }\nread()",
        "const inner = depth; depth = (n) => 10 + inner(n); read()",
        "function depth() { return 0 }\n[inner(5), read()]",
    ]
    async with local.session(language="typescript") as session:
        await step(session, first)
        [fork] = await session.fork(1)
        async with fork:
            results = [[await each.run(code) for code in steps] for each in (session, fork)]
    before, after = (
        [it.error.message if it.error else it.value for it in each] for each in results
    )
    assert after == before
    assert before[0].startswith("TypeError")
    assert before[3:] == [[3, 3, 3, 3, 32], [1, [3, 3, 3, 3, 0]]]


async def test_a_restored_function_has_its_mode_its_folder_and_its_lines(local):
    async with local.session(language="typescript") as session:
        await step(session, "function sloppy() { return typeof this }", mode="script")
        await step(session, "require('fs').mkdirSync('a'); process.chdir('a')")
        await step(session, "function fail() {\n  throw new Error(typeof this)\n}")
        snapshot = await session.snapshot()
    async with local.session(language="typescript", snapshot=snapshot) as session:
        assert (await step(session, "sloppy() + process.cwd().slice(-2)")).value == "object/a"
        result = await session.run("fail()")
    assert result.error.message == "Error: undefined"
    assert "throw new Error(typeof this)" in result.error.traceback


async def test_bindings_and_the_prelude_are_given_again(local):
    def fail():
        raise ValueError("no")

    options = {
        "prelude": "let n = 0; globalThis.helper = () => ++n",
        "inputs": {"given": {"a": b""}},
    }
    code = """
    const ask = shop.price, whole = shop, lost = gone, Kind = HostError;
    const answer = await shop.price();
    const caught = await shop.fail().catch((error) => error), use = () => shop.price();
    """
    bindings = {"shop": {"price": lambda: {"n": [1]}, "fail": fail}, "gone": lambda: 0}
    snapshot = await save(local, code, "1", bindings=bindings, **options)
    assert snapshot.skipped == {}
    result = await resume(
        local,
        snapshot,
        "[await ask(), await whole.price(), await use(), answer, caught instanceof Kind, given,"
        "typeof gone, typeof helper]",
        bindings={"shop": {"price": lambda: 2}},
    )
    assert result.value == [2, 2, 2, {"n": [1]}, True, {"a": b""}, "undefined", "undefined"]
    assert "`lost` (it refers to the binding gone, which was not given again)" in result.notes[0]


async def test_saving_disturbs_nothing_that_a_step_sees(local):
    async with local.session(language="typescript", background=True) as session:
        code = "let ticks = 0; const timer = setInterval(() => ticks++, 1), f = () => 1; 42"
        await step(session, code)
        assert (await session.snapshot()).skipped.keys() == {"timer"}
        code = """
        for (const seen = ticks; ticks === seen;) await new Promise((done) => setTimeout(done, 1));
        [_, __filename.split("/").pop(), require("fs").readFileSync(0, "utf8"),
          Object.getOwnPropertyNames(globalThis).filter((name) => name.startsWith("$"))]
        """
        result = await step(session, code, stdin="in")
    assert (result.value, result.notes, result.stderr) == ([42, "program-2.ts", "in", []], [], "")


async def test_changed_built_ins_do_not_get_in_the_way(local):
    code = """
    const kept = new Map([[1, [2, new Date(3)]]]);
    JSON.stringify = Map.prototype.forEach = Date.prototype.getTime = Array.prototype.map = null;
    """
    snapshot = await save(local, code)
    assert (await resume(local, snapshot, "+kept.get(1)[1]")).value == 3


async def test_of_a_pool_of_buffers_only_the_variable_is_saved(local):
    snapshot = await save(local, "Buffer.from('x'.repeat(300)); const kept = Buffer.from('kept')")
    assert b"eHh4eHh4" not in snapshot.to_bytes()
    assert (await resume(local, snapshot, "kept.buffer.byteLength && `${kept}`")).value == "kept"


async def test_damage_costs_only_the_variables_that_need_it(local):
    code = "const holder = { text: 'abc'.repeat(30_000), part: [1] }, part = holder.part, n = 2"
    snapshot = damage(await save(local, code), b"abcabc")
    result = await resume(local, snapshot, "[typeof holder, part, n]")
    assert (result.value, result.state_lost) == (["undefined", [1], 2], True)
    assert result.notes[0].endswith("restored: `holder` (its saved data is damaged).")


async def test_a_variable_whose_module_is_missing_waits_in_the_store(local):
    write = "require('fs').writeFileSync('lib.cjs', 'exports.f = exports.g = () => 1');"
    steps = [
        f"{write} const {{ f, g }} = require('./lib.cjs'), n = 1; require('fs').rmSync('lib.cjs')",
        f"{write} const g = 'mine'; [typeof f, n]",
        "[f(), g, n]",
    ]
    results = []
    for code in steps:
        async with local.session(name="waiting", language="typescript") as session:
            results.append(await step(session, code))
    await local.delete_session("waiting")
    assert [result.value for result in results[1:]] == [["undefined", 1], [1, "mine", 1]]
    assert "`f` (it needs the module ./lib.cjs, which failed to load" in results[1].notes[0]


async def test_the_first_format_is_read_and_what_is_wrong_in_it_is_named(local):
    shape = ["object", ["prototype-of", "Object"], True, ["self", "path"], [7, 7]]
    tables = {
        "good": [shape, 0, [0], "/old/work/a"],
        "short": [shape, 0],
        "backwards": [shape, -4, 1, 1],
        "unknown": [["future", None, True, [], []], 0],
        "endless": [["object", [0], True, [], []], 0],
    }
    names = [*tables, "../absent"]
    variables = [{"name": it, "declaration": "const", "table": it, "value": [0]} for it in names]
    index = {"format": 1, "work": "/old/work", "folder": "", "variables": variables, "needs": {}}
    files = {name: f"{json.dumps(it)}\n" for name, it in {**tables, "index.json": index}.items()}
    code = "good.self === good && good.path === `${process.cwd()}/a`"
    result = await resume(local, snapshot_of("typescript", files), code)
    assert result.value is True
    assert [
        it for it in names if f"`{it}` (its saved data is damaged)" in result.notes[0]
    ] == names[1:]


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"other": ""}, "damaged"),
        ({"index.json": "[]"}, "damaged"),
        ({"index.json": '{"format": 2}'}, "later release"),
    ],
)
async def test_an_index_that_cannot_be_read_is_told_of(local, files, reason):
    result = await resume(local, snapshot_of("typescript", files), "given", inputs={"given": 1})
    assert (result.value, result.state_lost) == (1, True)
    assert reason in result.notes[0]


async def test_a_named_session_in_three_languages_goes_on_in_another_runtime():
    options = {"name": "chat", "language": "typescript"}
    async with Runtime("local") as runtime, runtime.session(**options, inputs={"a": 1}) as session:
        await step(session, "a = 'changed'; let n = 1")
        await step(session, "n=2", language="shell")
        await step(session, "n = 3", language="python")
        result = await step(session, "n = 9; require('fs').writeFileSync('f', ''); process.exit(0)")
        assert "variables go on from the last saved step" in result.state_note
    async with (
        Runtime("local") as runtime,
        runtime.session(**options, inputs={"a": 1, "b": 2}) as session,
    ):
        assert (await step(session, "[n, a, b]")).value == [1, "changed", 2]
        assert (await step(session, "echo $n *", language="shell")).stdout == "2 f\n"
        assert (await step(session, "n", language="python")).value == 3


async def test_a_step_that_leaves_large_variables_alone_stores_little():
    code = """
    class Row { constructor(public id: number, public name = `row ${id}`.padEnd(50)) {} }
    const numbers = Array.from({ length: 2_500_000 }, Math.random);
    const state = { steps: [], rows: Array.from({ length: 12_000 }, (_, id) => new Row(id)) };
    """
    async with Runtime("local") as runtime:
        async with runtime.session(name="large", language="typescript") as session:
            assert await bytes_stored_by(session, code) > 20_500_000
            change = "state.steps.push({}); function added() {}\nconst one = state.rows[7]"
            assert await bytes_stored_by(session, change) < 100_000
        async with runtime.session(name="large", language="typescript") as session:
            check = "require('assert')(one === state.rows[7]); const more = [one, numbers]"
            assert await bytes_stored_by(session, check) < 100_000


async def test_a_state_over_the_limit_is_refused_and_the_session_goes_on():
    async with Runtime("local", max_snapshot_bytes=100_000) as runtime:
        async with runtime.session(language="typescript") as session:
            await step(session, "let large = Buffer.alloc(200_000), small = 1")
            with pytest.raises(SnapshotError, match="max_snapshot_bytes"):
                await session.snapshot()
            await step(session, "large = null")
            snapshot = await session.snapshot()
        assert (await resume(runtime, snapshot, "small")).value == 1


async def test_a_save_that_takes_too_long_is_interrupted_and_costs_nothing(local, monkeypatch):
    monkeypatch.setitem(transfer._LEAST_LIMITS, "wall_seconds", 0)
    # Saving tries out the static code of a class, in a realm that has other built-ins.
    code = "Math.isOurs = true; let kept = 1, Slow = class { static { while (!Math.isOurs); } }"
    async with local.session(language="typescript", limits=Limits(wall_seconds=1)) as session:
        await step(session, code, limits=Limits(wall_seconds=60))
        await step(session, "1")
        with pytest.raises(SnapshotError, match="wall_seconds"):
            await session.snapshot()
        result = await step(session, "Slow = null; kept", limits=Limits(wall_seconds=60))
        assert (result.value, result.state_lost) == (1, False)
        assert (await resume(local, await session.snapshot(), "kept")).value == 1


@pytest.mark.parametrize(
    "work",
    [
        "const look = () => isOver() ? end() : setTimeout(look, 10); void look()",
        "const server = require('net').createServer().listen(0, '127.0.0.1');"
        "setInterval(() => isOver() && server.close(end), 10).unref()",
    ],
    ids=["timer", "server"],
)
async def test_a_session_keeps_its_room_until_its_work_has_ended(work):
    start = f"""
    let state = "waiting";
    const isOver = () => require("fs").existsSync("stop"), end = () => (state = "done");
    {work}
    """
    result = await interpreters.run_while_work_holds_the_only_room("typescript", start, "state")
    assert (result.value, result.state_lost) == ("done", False)
