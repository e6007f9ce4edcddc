// Makes a session's top-level variables last, and lets a later step declare them again.
//
// A variable or an import is compiled to a property of the global object, so every step's functions
// use the same one. Functions, classes, and a `var` that is declared in a block stay local to
// their step. The global leads to the latest of those, and the earlier ones are assigned its value.
"use strict";

const { builtInNames, globals, ownProperty } = require("./realm.js");

const { defineProperty, deleteProperty, getOwnPropertyDescriptor } = Reflect;
const { is } = Object;

/** @type {Map<string, Set<(value: unknown) => void>>} By name, one for each local variable. */
const setters = new Map();
/** @type {Map<string, PropertyDescriptor | undefined>} What names were before `expect`. */
const expected = new Map();
/** @type {Set<string>} Those that steps have declared or been given, even if Node had them. */
const declared = new Set();
/** @type {WeakSet<Function>} The getters that lead to local variables. */
const getters = new WeakSet();
/** @type {Map<string, unknown>} The functions that the runner or a prelude gives to each step. */
const provided = new Map();
/** @type {unknown} */
let lastValue;

/**
 * @typedef {"const" | "let" | "input"} Declaration
 * @typedef {{name: string, value: unknown, declaration: Declaration | "getter"}} Variable
 */

/**
 * Makes the next assignment to each name its declaration.
 * @param {string[]} names
 * @param {boolean} isConstant
 */
function expect(names, isConstant) {
  for (const name of Object.values(names)) {
    const before = ownProperty(globals, name);
    expected.set(name, before);
    defineProperty(globals, name, {
      get() {
        if (before !== undefined) return before.get ? before.get.call(globals) : before.value;
        throw new globals.ReferenceError(`Cannot access '${name}' before initialization`);
      },
      set(value) {
        expected.delete(name);
        assignLocals(name, value);
        if (isConstant || !setters.has(name)) defineValue(name, value, !isConstant);
        else defineAccessor(name, { get: () => value, set: (later) => (value = later) });
      },
      configurable: true,
    });
  }
}

/**
 * Declares `var`s, which keep any value that they have.
 * @param {string[]} names
 */
function hoist(names) {
  expect(names, false);
  for (const name of Object.values(names)) {
    Reflect.set(globals, name, expected.get(name) ? Reflect.get(globals, name) : undefined);
  }
}

/**
 * At a step's start, only `var`s and functions exist. The first keep their value, as in any script;
 * the second replace their namesakes.
 * @param {object} locals An accessor for each of the step's own variables.
 */
function begin(locals) {
  for (const { name, value, set } of initialised(locals)) {
    if (value === undefined && ownProperty(globals, name)) set(Reflect.get(globals, name));
  }
  share(locals);
}

/**
 * Makes a step's own variables the session's.
 * @param {object} locals
 * @param {string[]} names
 */
function share(locals, names = Object.keys(locals)) {
  for (const { name, value, get, set } of initialised(locals, names)) {
    assignLocals(name, value);
    addSetter(name, set);
    defineAccessor(name, { get, set });
  }
}

/**
 * A declaration whose value was never worked out leaves its name as it was.
 * @param {object} locals
 */
function end(locals) {
  for (const [name, before] of expected) {
    if (before === undefined) deleteProperty(globals, name);
    else defineProperty(globals, name, before);
  }
  expected.clear();
  share(locals);
}

/**
 * Most bindings are still in place from the last step, and checking is quicker than defining.
 * @param {string} name
 * @param {unknown} value
 */
function setGlobal(name, value) {
  const current = ownProperty(globals, name);
  if (!current?.writable || !is(current.value, value)) {
    defineProperty(globals, name, { value, writable: true, configurable: true });
  }
}

/**
 * Gives the session a variable that none of its steps has declared.
 * @param {string} name
 * @param {unknown} value
 * @param {Declaration} declaration
 */
function declare(name, value, declaration) {
  declared.add(name);
  if (declaration === "input") return setGlobal(name, value);
  expect([name], declaration === "const");
  Reflect.set(globals, name, value);
}

/**
 * Keeps a local variable, which is no step's, equal to the session's variable of the same name.
 * @param {string} name
 * @param {(value: unknown) => void} set
 */
function follow(name, set) {
  addSetter(name, set);
  const variable = find(name);
  if (variable?.declaration === "let") declare(name, variable.value, "let");
  else if (variable !== undefined) set(variable.value);
}

/**
 * Whether a step's local variable is one with the session's variable of that name.
 * @param {string} name
 * @param {unknown} value The local variable's.
 */
function isShared(name, value) {
  return setters.has(name) && is(find(name)?.value, value);
}

/**
 * The functions that `give` puts among the globals are not the session's own: they are given again.
 * @param {() => void} give
 */
function provide(give) {
  const before = new Map(list().map(({ name, value }) => [name, value]));
  give();
  for (const { name, value } of list()) {
    if (typeof value === "function" && value !== before.get(name)) provided.set(name, value);
  }
}

/** The session's variables, oldest first. No code of the program's is run. */
function list() {
  const added = Object.getOwnPropertyNames(globals).filter((name) => !builtInNames.has(name));
  return [...new Set([...declared, ...added])].flatMap((name) => find(name) ?? []);
}

/**
 * @param {string} name
 * @returns {Variable | undefined}
 */
function find(name) {
  if ((builtInNames.has(name) && !declared.has(name)) || name.startsWith("$runtime")) return;
  const current = ownProperty(globals, name);
  if (current === undefined) return;
  const { get, value, writable, enumerable } = current;
  if (get !== undefined && getters.has(get)) return { name, value: get(), declaration: "let" };
  if (!("value" in current)) return { name, value, declaration: "getter" };
  if (name === "_" && !enumerable && is(value, lastValue)) return;
  if (provided.has(name) && provided.get(name) === value) return;
  return { name, value, declaration: !writable ? "const" : enumerable ? "let" : "input" };
}

/**
 * Puts it in `_`, unless the program has its own.
 * @param {unknown} value
 */
function keepAsLastValue(value) {
  const current = ownProperty(globals, "_");
  const isOurs = current === undefined || (!current.enumerable && is(current.value, lastValue));
  if (isOurs && value !== undefined) setGlobal("_", (lastValue = value));
}

/**
 * Yields the name, value and accessors of each variable whose declaration has been reached.
 * @param {object} locals
 * @param {string[]} names
 */
function* initialised(locals, names = Object.keys(locals)) {
  for (const name of Object.values(names)) {
    const { get, set } = getOwnPropertyDescriptor(locals, name) ?? {};
    let value;
    try {
      value = get?.();
    } catch {
      continue;
    }
    if (get !== undefined && set !== undefined) yield { name, value, get, set };
  }
}

/**
 * @param {string} name
 * @param {unknown} value
 * @param {boolean} writable
 */
function defineValue(name, value, writable) {
  declared.add(name);
  defineProperty(globals, name, { value, writable, enumerable: true, configurable: true });
}

/**
 * @param {string} name
 * @param {{get: () => unknown, set: (value: unknown) => void}} variable
 */
function defineAccessor(name, { get, set }) {
  /** @param {unknown} value */
  const setAll = (value) => (set(value), assignLocals(name, value));
  declared.add(name);
  getters.add(get);
  defineProperty(globals, name, { get, set: setAll, enumerable: true, configurable: true });
}

/**
 * @param {string} name
 * @param {(value: unknown) => void} set
 */
function addSetter(name, set) {
  setters.set(name, (setters.get(name) ?? new Set()).add(set));
}

/**
 * So that functions from earlier steps see the new value too.
 * @param {string} name
 * @param {unknown} value
 */
function assignLocals(name, value) {
  for (const set of setters.get(name) ?? []) set(value);
}

module.exports = {
  begin,
  declare,
  end,
  expect,
  find,
  follow,
  hoist,
  isShared,
  keepAsLastValue,
  list,
  provide,
  setGlobal,
  share,
};
