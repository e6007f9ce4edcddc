// Evaluates a compiled program, and provides the `$runtime` that the compiler's output calls on.
"use strict";

const Module = require("node:module");
const { dirname } = require("node:path");
const { pathToFileURL } = require("node:url");
const { globals } = require("./realm.js");
const variables = require("./variables.js");

const { toString: sourceOf } = Function.prototype;

/**
 * @typedef {(specifier: string, options?: object) => Promise<any>} Import
 * @typedef {{locals: object, finished: Promise<unknown>, isReturned: () => boolean}} Started
 */

/**
 * Starts the program. In a session, `locals` has an accessor for each of its hoisted variables.
 * @param {import("./worker.js").Program} program
 * @param {string} filename
 * @returns {Started}
 */
function start({ body, declared, is_sloppy: isSloppy, in_session: inSession }, filename) {
  const names = inSession ? Object.values(declared) : [];
  const accessors = names.map(
    (name) => `get ${name}(){return ${name}},set ${name}($runtime){${name}=$runtime}`,
  );
  // All on the first line, to keep the program's line numbers. A CommonJS module is the one place
  // where `import()` works without an experimental flag.
  const source =
    `module.exports=[(specifier,options)=>import(specifier,options),async function($runtime){` +
    `${isSloppy ? "" : '"use strict";'}$runtime.declare({${accessors.join(",")}});${body}\n}]`;
  const module = /** @type {any} */ (new Module("."));
  const { exports } = module;
  module.path = dirname(filename);
  process.mainModule = module; // which is where `require.main` comes from
  module.filename = filename;
  module.paths = /** @type {any} */ (Module)._nodeModulePaths(dirname(filename));
  module._compile(source, filename, "commonjs");
  const { 0: importModule, 1: program } = module.exports;
  module.exports = exports;

  let locals = {};
  let isReturned = true;
  const finished = Reflect.apply(program, isSloppy ? exports : undefined, [
    {
      /** @param {object} accessors */
      declare: (accessors) => variables.begin((locals = accessors)),
      expect: variables.expect,
      hoist: variables.hoist,
      /** @param {string[]} declaredNames */
      share: (declaredNames) => variables.share(locals, declaredNames),
      /** @param {unknown} value */
      last: (value) => ((isReturned = false), value),
      /** @param {() => unknown} declaration In a session, it is being defined for later runs. */
      lone: (declaration) => (inSession ? undefined : declaration()),
      load: loader(importModule, filename),
      meta: { url: pathToFileURL(filename).href, filename, dirname: dirname(filename), main: true },
      /** @param {unknown} value */
      settle: (value) =>
        typeof value === "function" && !/^class\b/.test(sourceOf.call(value)) ? value() : value,
    },
  ]);
  return { locals, finished, isReturned: () => isReturned };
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

module.exports = { start };
