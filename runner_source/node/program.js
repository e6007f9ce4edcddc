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
 * @typedef {object} Loaded A module that a program has asked for.
 * @property {"import" | "require"} how
 * @property {string} specifier
 * @property {object} [attributes]
 * @property {unknown} exports
 */

/** @type {Map<string, Loaded>} A saved variable refers to these by name. */
const modules = new Map();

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
  // The arrow keeps `$runtime` in the scope of the step's functions, where saving looks for it.
  const {
    made: program,
    exports,
    runtime,
  } = compile(
    `async function($runtime){${isSloppy ? "" : '"use strict";'}` +
      `$runtime.declare({${accessors.join(",")}},()=>$runtime);${body}\n}`,
    filename,
  );

  let locals = {};
  let isReturned = true;
  const finished = Reflect.apply(program, isSloppy ? exports : undefined, [
    {
      ...runtime,
      isSloppy,
      /** @param {object} accessors */
      declare: (accessors) => variables.begin((locals = accessors)),
      expect: variables.expect,
      hoist: variables.hoist,
      /** @param {string[]} declaredNames */
      share: (declaredNames) => variables.share(locals, declaredNames),
      /** @param {unknown} value That of the last expression, as opposed to a `return`. */
      last: (value) => ((isReturned = false), value),
      /**
       * Calls a function that is the whole program. A session only defines it, for later runs.
       * @param {() => unknown} declaration
       */
      lone: (declaration) => (inSession ? undefined : declaration()),
      /** @param {unknown} value A default export or a last expression. A function is called. */
      settle: (value) =>
        typeof value === "function" && !/^class\b/.test(sourceOf.call(value)) ? value() : value,
    },
  ]);
  return { locals, finished, isReturned: () => isReturned };
}

/**
 * Evaluates an expression as the main module. That is the one place where `import()` works without
 * an experimental flag. `runtime` has the parts of `$runtime` that depend on the module.
 * @param {string} expression
 * @param {string} filename
 */
function compile(expression, filename) {
  const module = /** @type {any} */ (new Module("."));
  const { exports } = module;
  module.path = dirname(filename);
  process.mainModule = module; // which is where `require.main` comes from
  module.filename = filename;
  module.paths = /** @type {any} */ (Module)._nodeModulePaths(dirname(filename));
  /** @param {string} specifier */
  const require = (specifier) => {
    const exports = Module.prototype.require.call(module, specifier);
    modules.set(`require ${specifier}`, { how: "require", specifier, exports });
    return exports;
  };
  Object.defineProperty(module, "require", { value: require, writable: true, configurable: true });
  // All on the first line, to keep the program's line numbers.
  const source = `module.exports=[(specifier,options)=>import(specifier,options),${expression}]`;
  module._compile(source, filename, "commonjs");
  const { 0: importModule, 1: made } = module.exports;
  module.exports = exports;
  const meta = { url: pathToFileURL(filename).href, filename, dirname: module.path, main: true };
  return { made, exports, require, runtime: { load: loader(importModule, filename), meta } };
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
    modules.set(`import ${specifier}`, {
      how: "import",
      specifier,
      attributes,
      exports: namespace,
    });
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

module.exports = { compile, modules, start };
