// Evaluates a compiled program, and provides the `$runtime` that the compiler's output calls on.
"use strict";

const Module = require("node:module");
const { dirname } = require("node:path");
const { pathToFileURL } = require("node:url");
const { globals } = require("./realm.js");

/** @type {Map<string, ((value: unknown) => void)[]>} Each variable that has borne a name. */
const setters = new Map();

const { toString: sourceOf } = Function.prototype;

/**
 * @typedef {(specifier: string, options?: object) => Promise<any>} Import
 * @typedef {{declared: object, finished: Promise<unknown>, isReturned: () => boolean}} Started
 */

/**
 * Starts the program. `declared` has an accessor for each of its top-level variables.
 * @param {import("./worker.js").Program} program
 * @param {string} filename
 * @returns {Started}
 */
function start({ body, declared: all, in_session: inSession }, filename) {
  const names = inSession ? Object.values(all) : [];
  const accessors = names.map(
    (name) => `get ${name}(){return ${name}},set ${name}($runtime){${name}=$runtime}`,
  );
  // All on the first line, to keep the program's line numbers. A CommonJS module is the one place
  // where `import()` works without an experimental flag.
  const source =
    `module.exports=[(specifier,options)=>import(specifier,options),async function($runtime){` +
    `"use strict";$runtime.declare({${accessors.join(",")}});${body}\n}]`;
  const module = /** @type {any} */ (new Module(filename));
  module.filename = filename;
  module.paths = /** @type {any} */ (Module)._nodeModulePaths(dirname(filename));
  module._compile(source, filename, "commonjs");
  const { 0: importModule, 1: program } = module.exports;
  module.exports = new globals.Object();

  let declared = {};
  let isReturned = true;
  const finished = program({
    /** @param {object} variables */
    declare: (variables) => inherit((declared = variables)),
    /** @param {unknown} value */
    last: (value) => ((isReturned = false), value),
    /** @param {() => unknown} declaration In a session, it is being defined for later runs. */
    lone: (declaration) => (inSession ? undefined : declaration()),
    load: loader(importModule, filename),
    meta: { url: pathToFileURL(filename).href, filename, dirname: dirname(filename) },
    /** @param {unknown} value */
    settle: (value) =>
      typeof value === "function" && !/^class\b/.test(sourceOf.call(value)) ? value() : value,
  });
  return { declared, finished, isReturned: () => isReturned };
}

/**
 * @param {Import} importModule
 * @param {string} filename
 */
function loader(importModule, filename) {
  /**
   * @param {string} specifier
   * @param {string[]} names
   * @param {object} [attributes]
   */
  return async (specifier, names, attributes) => {
    const options = attributes && { with: attributes, assert: attributes };
    let namespace;
    try {
      namespace = await importModule(specifier, options);
    } catch (error) {
      // `require` also looks in every folder of NODE_PATH, and tries extensions.
      namespace = await importModule(resolveOrThrow(specifier, filename, error), options);
    }
    const missing = Object.values(names).filter((name) => !(name in namespace));
    // Node finds a CommonJS module's exports by reading it, and can miss some.
    const absent = missing.find((name) => !(name in Object(namespace.default)));
    if (absent !== undefined) {
      throw new globals.SyntaxError(`the module '${specifier}' has no export named '${absent}'`);
    }
    const found = missing.map((name) => [name, namespace.default[name]]);
    return found.length === 0 ? namespace : { ...namespace, ...Object.fromEntries(found) };
  };
}

/**
 * @param {string} specifier
 * @param {string} filename
 * @param {any} error
 */
function resolveOrThrow(specifier, filename, error) {
  try {
    if (error?.code === "ERR_MODULE_NOT_FOUND") {
      return pathToFileURL(Module.createRequire(filename).resolve(specifier)).href;
    }
  } catch {
    // The first error says it better.
  }
  throw error;
}

/**
 * Yields the name, value and accessors of each variable whose declaration has been reached.
 * @param {object} declared
 */
function* initialised(declared) {
  for (const [name, { get, set }] of Object.entries(Object.getOwnPropertyDescriptors(declared))) {
    let value;
    try {
      value = get?.();
    } catch {
      continue;
    }
    if (set !== undefined) yield { name, value, get, set };
  }
}

/**
 * At a run's start, only `var` and functions exist. The first keep their value, as in any script;
 * the second replace their namesakes.
 * @param {object} declared
 */
function inherit(declared) {
  for (const { name, value, set } of initialised(declared)) {
    if (value !== undefined) assignEverywhere(name, value);
    else if (Object.hasOwn(globals, name)) set(Reflect.get(globals, name));
  }
}

/**
 * Makes a finished program's variables globals, for a session's later runs. Those can then use
 * them, or declare them again.
 * @param {object} declared
 */
function keep(declared) {
  for (const { name, value, get, set } of initialised(declared)) {
    assignEverywhere(name, value);
    setters.set(name, [...(setters.get(name) ?? []), set]);
    Reflect.defineProperty(globals, name, {
      get,
      set(later) {
        set(later);
        assignEverywhere(name, later);
      },
      enumerable: true,
      configurable: true,
    });
  }
}

/**
 * So that functions from earlier runs see the new value too.
 * @param {string} name
 * @param {unknown} value
 */
function assignEverywhere(name, value) {
  const changeable = (setters.get(name) ?? []).filter((set) => {
    try {
      return (set(value), true);
    } catch {
      return false; // a constant, which can now be let go of
    }
  });
  setters.set(name, changeable);
}

module.exports = { keep, start };
