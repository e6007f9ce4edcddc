// Takes one object apart for saving, or refuses to. It runs no getter, and no trap of a proxy.
"use strict";

const { ProgramError, dataClasses, inspect, types } = require("./realm.js");
const { Flag, Refusal } = require("./saved-format.js");
const { FUNCTION_PROTOTYPES, hasPrivateMembers } = require("./saved-functions.js");
const { DATA_PROTOTYPES } = require("./saved-known.js");

// eslint-disable-next-line no-redeclare -- in this realm, each use of a global is a slow call
const { Array, Object } = globalThis;
const { apply, get, getOwnPropertyDescriptor, getPrototypeOf, ownKeys } = Reflect;
const TypedArray = Object.getPrototypeOf(Uint8Array);
const objectPrototype = dataClasses.get("Object").prototype;
/** From Node 22, an error's `stack` is an accessor. */
const stackGetter = getOwnPropertyDescriptor(new ProgramError(), "stack")?.get;
/** An array up to this long has its keys listed. See `keysAfterElements`. */
const LISTED_ELEMENTS = 64;
const BOXES = /** @type {const} */ ([
  [types.isNumberObject, Number],
  [types.isBooleanObject, Boolean],
  [Reflect.get(types, "isBigIntObject"), BigInt],
  [types.isStringObject, String],
]);

/**
 * @typedef {object} Parts
 * @property {string} kind As in `saved-format.js`.
 * @property {unknown[]} contents
 * @property {(string | symbol)[]} [keys] Those of the properties to save. Without them, it has no
 *   properties or prototype to be saved.
 */

class Disassembler {
  #known;
  #functions;
  /** @type {Set<unknown>} */
  #saveablePrototypes = new Set(DATA_PROTOTYPES.keys());

  /**
   * @param {InstanceType<typeof import("./saved-known.js").KnownObjects>} known
   * @param {InstanceType<typeof import("./saved-functions.js").Functions>} functions
   */
  constructor(known, functions) {
    this.#known = known;
    this.#functions = functions;
  }

  /**
   * @param {any} value An object or a function.
   * @returns {Parts}
   */
  partsOf(value) {
    const path = this.#known.pathOf(value);
    const isProxy = types.isProxy(value);
    if (typeof value === "function" && !isProxy) return this.#partsOfFunction(value, path);
    if (path !== undefined) return knownBy(path);
    if (isProxy) throw new Refusal("a Proxy");

    const prototype = getPrototypeOf(value);
    const isOrdinary = prototype === objectPrototype && !Object.hasOwn(value, "constructor");
    if (isOrdinary) return { kind: "object", contents: [], keys: ownKeys(value) };
    if (Array.isArray(value)) return (this.#checkClass(prototype, value), partsOfArray(value));
    const indirect = this.#known.indirectPathOf(value);
    if (indirect !== undefined) return knownBy(indirect);
    if (types.isModuleNamespaceObject(value)) throw new Refusal("a module that came by `import()`");
    const owner = this.#classOf(value);
    if (owner !== undefined) return { kind: "prototype", contents: [owner], keys: ownKeys(value) };
    this.#checkClass(prototype, value);
    return partsOfBuiltIn(value) ?? { kind: "object", contents: [], keys: ownKeys(value) };
  }

  /**
   * @param {Function} target
   * @param {import("./saved-known.js").Path | undefined} path
   * @returns {Parts}
   */
  #partsOfFunction(target, path) {
    if (path?.how === "binding") return knownBy(path);
    const member = this.#functions.memberOf(target);
    if (member !== undefined)
      return { kind: "member", contents: member, keys: keysOfFunction(target) };
    // A step's function is not known by its path, since it would not be there in a new process.
    const verdict = this.#functions.verdictOn(target);
    if (verdict instanceof Refusal) throw verdict;
    if (verdict === null) {
      if (path !== undefined) return knownBy(path);
      throw new Refusal("a function that is bound, or was made by Node or a package");
    }
    const isIntact =
      verdict.form === "class"
        ? this.#classOf(target.prototype) === target
        : FUNCTION_PROTOTYPES.includes(getPrototypeOf(target));
    if (!isIntact) throw new Refusal("a function or class whose prototype was changed");
    return { kind: "function", contents: [JSON.stringify(verdict)], keys: keysOfFunction(target) };
  }

  /**
   * The class whose prototype this is, if it is one.
   * @param {object} prototype
   */
  #classOf(prototype) {
    const owner = getOwnPropertyDescriptor(prototype, "constructor")?.value;
    if (typeof owner !== "function" || types.isProxy(owner)) return undefined;
    const property = getOwnPropertyDescriptor(owner, "prototype");
    return property?.value === prototype && !property.writable ? owner : undefined;
  }

  /**
   * Refuses an instance unless its class is built-in data, a binding's, or a step's with no private
   * members. Any other class, Node's or a package's, may have state that cannot be seen.
   * @param {object | null} prototype
   * @param {object} instance
   */
  #checkClass(prototype, instance) {
    if (prototype === null || this.#saveablePrototypes.has(prototype)) return;
    if (types.isProxy(prototype)) throw new Refusal("an object that inherits from a Proxy");
    const owner = getOwnPropertyDescriptor(prototype, "constructor")?.value;
    if (this.#known.pathOf(owner)?.how !== "binding") {
      const isOwned = typeof owner === "function" && !types.isProxy(owner);
      const verdict = isOwned ? this.#functions.verdictOn(owner) : undefined;
      // The prototypes of generators and iterators have a tag, and no class.
      const isForeign = isOwned ? verdict === null : Object.hasOwn(prototype, Symbol.toStringTag);
      if (isForeign) throw new Refusal(describe(instance));
      if (verdict instanceof Refusal) throw verdict;
      if (verdict && hasPrivateMembers(verdict)) {
        throw new Refusal(`${describe(instance)} with #private members`);
      }
      this.#checkClass(getPrototypeOf(prototype), instance);
    }
    this.#saveablePrototypes.add(prototype);
  }
}

/**
 * @param {import("./saved-known.js").Path} path
 * @returns {Parts}
 */
function knownBy(path) {
  return { kind: "known", contents: [JSON.stringify(path)] };
}

/**
 * The keys to save. V8 makes the others when the function is defined again.
 * @param {Function} target
 */
function keysOfFunction(target) {
  return ownKeys(target).filter((key) => {
    if (key === "prototype") return !types.isGeneratorFunction(target);
    return (
      getOwnPropertyDescriptor(target, key)?.configurable ||
      (key !== "arguments" && key !== "caller")
    );
  });
}

/**
 * @param {unknown[]} array
 * @returns {Parts}
 */
function partsOfArray(array) {
  const contents = [];
  for (let index = 0; index < array.length; index++) {
    const property = getOwnPropertyDescriptor(array, index);
    if (property === undefined || flagsOf(property) !== Flag.PLAIN) {
      return { kind: "array", contents: [], keys: ownKeys(array) };
    }
    contents.push(property.value);
  }
  return { kind: "array", contents, keys: keysAfterElements(array, array.length) };
}

/**
 * @param {any} value
 * @returns {Parts | undefined}
 */
function partsOfBuiltIn(value) {
  /** @type {(kind: string, contents: unknown[]) => Parts} */
  const parts = (kind, contents) => ({ kind, contents, keys: ownKeys(value) });
  if (types.isDate(value)) return parts("date", [apply(Date.prototype.getTime, value, [])]);
  if (types.isSet(value)) return parts("set", [...apply(Set.prototype.values, value, [])]);
  if (types.isMap(value)) {
    /** @type {unknown[]} */
    const contents = [];
    Map.prototype.forEach.call(value, (item, key) => contents.push(key, item));
    return parts("map", contents);
  }
  if (types.isNativeError(value)) return parts("error", []);
  if (types.isRegExp(value)) {
    const { source, flags } = new RegExp(value);
    return parts("regexp", [source, flags]);
  }
  if (types.isArrayBuffer(value)) {
    if (get(ArrayBuffer.prototype, "resizable", value))
      throw new Refusal("a resizable ArrayBuffer");
    return parts("bytes", [value]);
  }
  if (types.isDataView(value)) {
    const fields = ["buffer", "byteOffset", "byteLength"];
    return parts("view", ["DataView", ...fields.map((key) => get(DataView.prototype, key, value))]);
  }
  if (types.isTypedArray(value)) {
    const fields = [Symbol.toStringTag, "buffer", "byteOffset", "length"];
    const contents = fields.map((key) => get(TypedArray.prototype, key, value));
    return { kind: "view", contents, keys: keysAfterElements(value, contents[3]) };
  }
  if (types.isBoxedPrimitive(value)) {
    const box = BOXES.find(([is]) => is(value))?.[1];
    if (box === undefined) throw new Refusal("a Symbol object");
    return parts("boxed", [apply(box.prototype.valueOf, value, [])]);
  }
  return undefined;
}

/**
 * Listing a long array's keys takes far longer than saving it. `inspect` can see just the others.
 * @param {object} array It has no holes.
 * @param {number} length
 */
function keysAfterElements(array, length) {
  if (length > LISTED_ELEMENTS && DATA_PROTOTYPES.has(getPrototypeOf(array))) {
    const isArray = Array.isArray(array);
    const options = { maxArrayLength: 0, depth: 0, customInspect: false, showHidden: isArray };
    const shown = inspect(array, { ...options, colors: false, getters: false });
    const hasNoOthers = /^[^.]*\.\.\. \d+ more items(,\s+\[length\]: [\d_]+)?\s+\]$/.test(shown);
    if (hasNoOthers) return isArray ? ["length"] : [];
  }
  return ownKeys(array).slice(length);
}

/**
 * @param {object} holder
 * @param {string | symbol} key
 * @returns {PropertyDescriptor}
 */
function propertyOf(holder, key) {
  const property = getOwnPropertyDescriptor(holder, key) ?? {};
  if (key !== "stack" || stackGetter === undefined || property.get !== stackGetter) return property;
  const { enumerable, configurable } = property;
  return { value: apply(stackGetter, holder, []), writable: true, enumerable, configurable };
}

/** @param {PropertyDescriptor} property */
function flagsOf({ writable, enumerable, configurable }) {
  return (
    (writable === undefined ? Flag.ACCESSOR : writable ? Flag.WRITABLE : 0) |
    (enumerable ? Flag.ENUMERABLE : 0) |
    (configurable ? Flag.CONFIGURABLE : 0)
  );
}

/**
 * Names its class, as in "an instance of Promise".
 * @param {object} instance
 */
function describe(instance) {
  for (
    let link = getPrototypeOf(instance);
    link && !types.isProxy(link);
    link = getPrototypeOf(link)
  ) {
    const owner = getOwnPropertyDescriptor(link, "constructor")?.value;
    const name =
      typeof owner === "function" && !types.isProxy(owner)
        ? getOwnPropertyDescriptor(owner, "name")?.value
        : getOwnPropertyDescriptor(link, Symbol.toStringTag)?.value;
    if (typeof name === "string" && name) return `an instance of ${name}`;
  }
  return "an instance of a class with no name";
}

module.exports = { Disassembler, flagsOf, knownBy, propertyOf };
