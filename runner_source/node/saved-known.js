// The objects that are saved by name, and not by value: built-ins, modules and bindings.
"use strict";

const { builtinModules } = require("node:module");
const { join } = require("node:path");
const { compile, modules } = require("./program.js");
const {
  builtInNames,
  dataClasses,
  globals,
  ownProperty,
  readProperty,
  types,
} = require("./realm.js");
const { Refusal } = require("./saved-format.js");
const variables = require("./variables.js");

const { getOwnPropertyDescriptor, getPrototypeOf } = Reflect;
const PUBLIC_MODULES = new Set(Object.values(builtinModules).filter((name) => name[0] !== "_"));
/** @type {Map<unknown, string>} With the names of their classes. */
const DATA_PROTOTYPES = new Map(
  [...dataClasses].flatMap(([name, each]) => (each ? [[each.prototype, name]] : [])),
);
/** The language's own, and some of Node's. Reading one of the rest can load a great deal of code. */
const GLOBALS = [
  ...Object.getOwnPropertyNames(globalThis),
  ...`AbortController Buffer Event EventTarget TextDecoder TextEncoder URL URLSearchParams fetch
  performance queueMicrotask structuredClone`.split(/\s+/),
].filter((name) => builtInNames.has(name));
/** The getters of Node's that are safe to run. Any other may be slow, or print a warning. */
const QUIET_GETTERS = ["process", "performance", "promises", "stdout", "stderr"];

/**
 * @typedef {object} Path
 * @property {"global" | "binding" | "import" | "require"} how
 * @property {string} name
 * @property {object} [attributes] An import's.
 * @property {string[]} keys The properties that lead on from there.
 */

class KnownObjects {
  #stubs;
  /** @type {Map<unknown, Path>} */
  #paths = new Map();
  /** @type {Set<unknown>} */
  #roots = new Set();

  /** @param {InstanceType<typeof import("./stubs.js").Stubs>} stubs */
  constructor(stubs) {
    this.#stubs = stubs;
  }

  /** Takes in whatever has been loaded since the last call. */
  update() {
    for (const name of GLOBALS) {
      this.#addRoot(builtIn(name), { how: "global", name, keys: [] }, true);
    }
    // This also finds those that came by `import()`, of which the runner hears nothing.
    for (const entry of Object.values(/** @type {any} */ (process).moduleLoadList ?? [])) {
      const name = entry.replace("NativeModule ", "");
      if (!PUBLIC_MODULES.has(name)) continue;
      this.#addRoot(
        require(`node:${name}`),
        { how: "require", name: `node:${name}`, keys: [] },
        true,
      );
    }
    for (const { how, specifier: name, attributes, exports } of modules.values()) {
      this.#addRoot(exports, { how, name, attributes, keys: [] }, false);
    }
  }

  /**
   * @param {any} value
   * @returns {Path | undefined}
   */
  pathOf(value) {
    const [name, ...keys] = this.#stubs.pathOf(value) ?? [];
    return name === undefined ? this.#paths.get(value) : { how: "binding", name, keys };
  }

  /**
   * For an object that has no path of its own: the prototype of a binding's error class, or what
   * `import()` gave for a module that is known by its `require`.
   * @param {any} value
   * @returns {Path | undefined}
   */
  indirectPathOf(value) {
    const isNamespace = types.isModuleNamespaceObject(value);
    const inner = getOwnPropertyDescriptor(value, isNamespace ? "default" : "constructor")?.value;
    const path = this.pathOf(inner);
    if (!isNamespace) {
      const isPrototype = path?.how === "binding" && inner.prototype === value;
      return isPrototype ? { ...path, keys: ["prototype"] } : undefined;
    }
    const isWhole = path?.how === "require" && path.keys.length === 0;
    return isWhole ? { ...path, how: "import" } : undefined;
  }

  /**
   * @param {any} root
   * @param {Path} path
   * @param {boolean} isBuiltIn It is Node's own, and not a package's.
   */
  #addRoot(root, path, isBuiltIn) {
    if (this.#roots.has(root)) return;
    this.#roots.add(root);
    this.#add(root, path, isBuiltIn, root === globals ? 0 : 2);
  }

  /**
   * A package's plain data is left to be saved by value, since the program may have changed it.
   * @param {any} value
   * @param {Path} path
   * @param {boolean} isBuiltIn
   * @param {number} depth How many more levels of properties to add.
   */
  #add(value, path, isBuiltIn, depth) {
    if (Object(value) !== value && typeof value !== "symbol") return;
    const isPrototype = path.keys.at(-1) === "prototype";
    const isObject = typeof value === "object" && !types.isProxy(value) && !isPrototype;
    if (isObject && (isBuiltIn ? Array.isArray(value) : isData(value))) return;
    const earlier = this.#paths.get(value);
    if (earlier !== undefined && earlier.keys.length <= path.keys.length) return;
    this.#paths.set(value, path);
    if (typeof value === "symbol" || types.isProxy(value) || isPrototype) return;
    // Of a function that is not itself the module, only the prototype is of interest.
    const isOpened = depth > 0 && (isObject || depth === 2 || path.keys.at(-1) === "default");
    for (const key of isOpened ? Object.getOwnPropertyNames(value) : ["prototype"]) {
      if (key[0] === "_" && isBuiltIn) continue;
      if (value === process && key === "mainModule") continue;
      const member = read(value, key, !isBuiltIn && depth === 2);
      this.#add(member, { ...path, keys: [...path.keys, key] }, isBuiltIn, depth - 1);
    }
  }
}

/** Thrown until `Finder.load` has been awaited for it. */
class ModuleNeeded {
  /** @param {Path} path */
  constructor(path) {
    this.path = path;
    this.key = JSON.stringify([path.how, path.name, path.attributes]);
  }
}

/** Follows paths in the interpreter that is being restored. */
class Finder {
  #workFolder;
  #bindings;
  #relocate;
  /** @type {Map<string, {exports: unknown} | Error>} */
  #modules = new Map();

  /**
   * @param {string} workFolder
   * @param {Map<string, unknown>} bindings
   * @param {(text: string) => string} relocate
   */
  constructor(workFolder, bindings, relocate) {
    this.#workFolder = workFolder;
    this.#bindings = bindings;
    this.#relocate = relocate;
  }

  /** @param {Path} path */
  find(path) {
    let value = this.#root(path);
    for (const key of path.keys) {
      // Any name at all gives a stub, in a binding that has members.
      const isMissing = path.how === "binding" && !Object.hasOwn(Object(value), key);
      value = isMissing ? undefined : readProperty(Object(value), key);
    }
    if (value !== undefined && value !== null) return value;
    const name = [path.name, ...path.keys].join(".");
    if (path.how !== "binding") throw new Refusal(`it refers to ${name}, which is not here`);
    throw new Refusal(`it refers to the binding ${name}, which was not given again`);
  }

  /** @param {ModuleNeeded} needed */
  async load({ key, path: { how, name, attributes } }) {
    try {
      const { require, runtime } = compile("", join(this.#workFolder, "program.ts"));
      const specifier = name.replace(
        /^(file:\/\/)?(.*)/s,
        (_, url = "", rest) => url + this.#relocate(rest),
      );
      const exports =
        how === "import" ? await runtime.load(specifier, [], attributes) : require(specifier);
      this.#modules.set(key, { exports });
    } catch (error) {
      const [why] = `${Object(error).message}`.split("\n");
      this.#modules.set(
        key,
        new Refusal(`it needs the module ${name}, which failed to load: ${why}`),
      );
    }
  }

  /**
   * @param {Path} path
   * @returns {any}
   */
  #root(path) {
    if (path.how === "binding") return this.#bindings.get(path.name);
    if (path.how === "global") {
      const isBuiltIn = builtInNames.has(path.name) && variables.find(path.name) === undefined;
      return (
        dataClasses.get(path.name) ?? (isBuiltIn ? readProperty(globals, path.name) : undefined)
      );
    }
    const needed = new ModuleNeeded(path);
    const module = this.#modules.get(needed.key) ?? needed;
    if ("exports" in module) return module.exports;
    throw module;
  }
}

/** @param {string} name */
function builtIn(name) {
  if (dataClasses.has(name)) return dataClasses.get(name);
  return variables.find(name) === undefined ? read(globals, name, false) : undefined;
}

/**
 * @param {object} holder
 * @param {string} key
 * @param {boolean} runsGetter A module that was compiled to CommonJS has one for each export.
 */
function read(holder, key, runsGetter) {
  try {
    const { get, value, enumerable } = ownProperty(holder, key) ?? {};
    const isRun = get && (runsGetter ? enumerable : QUIET_GETTERS.includes(key));
    return isRun ? readProperty(holder, key) : value;
  } catch {
    return undefined;
  }
}

/**
 * Whether it is a built-in kind of data, with no function among its own properties.
 * @param {object} value
 */
function isData(value) {
  if (types.isModuleNamespaceObject(value)) return false;
  const prototype = getPrototypeOf(value);
  if (prototype !== null && prototype !== dataClasses.get("Object").prototype) {
    return DATA_PROTOTYPES.has(prototype);
  }
  const properties = Object.getOwnPropertyNames(value).map((key) => ownProperty(value, key) ?? {});
  return properties.every(({ get, value }) => get === undefined && typeof value !== "function");
}

module.exports = { DATA_PROTOTYPES, Finder, KnownObjects, ModuleNeeded };
