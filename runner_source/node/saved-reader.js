// Makes values from tables, in the format of `saved-format.js`, out of the program's own built-ins.
//
// Each object is first made empty and later filled, so cycles need no care. Only the records that
// a variable reaches are read, so one that fails costs only the variables that hold it.
"use strict";

const { readFileSync } = require("node:fs");
const { basename, join } = require("node:path");
const { dataClasses, decodeText } = require("./realm.js");
const { DAMAGED, Flag, Refusal } = require("./saved-format.js");
const { membersOf } = require("./saved-functions.js");
const { bigIntFromHex } = require("./values.js");

// eslint-disable-next-line no-redeclare -- in this realm, each use of a global is a slow call
const { Boolean, Map, Number, Object, Reflect, Set } = globalThis;
const { getPrototypeOf, ownKeys } = Reflect;
const { defineProperty, preventExtensions, setPrototypeOf } = Object;
const ProgramBuffer = dataClasses.get("Buffer");
const NEWLINE = 10;

/**
 * @typedef {import("./saved-format.js").Shape} Shape
 * @typedef {import("./saved-format.js").Token} Token
 */

class Table {
  /** @type {Token[]} */
  tokens = [];
  /** @type {number[]} Where each record starts. Its shape there is never just a number. */
  starts = [];
  /** @type {any[]} What has been made of each record. */
  made = [];

  /**
   * @param {string} name
   * @param {Uint8Array} bytes
   */
  constructor(name, bytes) {
    this.name = name;
    const { tokens } = this;
    for (let start = 0, end; (end = bytes.indexOf(NEWLINE, start)) >= 0; start = end + 1) {
      for (const token of JSON.parse(decodeText(bytes.subarray(start, end)))) tokens.push(token);
    }
    /** @type {{shape: Shape, values: number}[]} */
    const shapes = [];
    for (let at = 0; at < tokens.length;) {
      let number = tokens[at];
      if (typeof number !== "number") {
        const flags = /** @type {Shape} */ (number)[4];
        const values = flags.length + flags.filter((each) => each & Flag.ACCESSOR).length;
        number = shapes.push({ shape: number, values }) - 1;
      }
      const count = tokens[at + 1];
      tokens[at] = shapes[number].shape;
      this.starts.push(at);
      at += 2 + count + shapes[number].values;
      if (!(Number.isInteger(count) && count >= 0 && at <= tokens.length))
        throw new Refusal(DAMAGED);
    }
    this.made = new Array(this.starts.length).fill(undefined);
  }
}

class Reader {
  #folder;
  #needs;
  #finder;
  #functions;
  #relocate;
  /** @type {Map<string, Table>} */
  #tables = new Map();
  /** @type {(Table | number)[]} The table and the number of each record that this variable made. */
  #fresh = [];
  /** @type {Map<Function, [import("./saved-functions.js").Member, Function][]>} */
  #members = new Map();

  /**
   * @param {string} folder
   * @param {Record<string, string[]>} needs
   * @param {InstanceType<typeof import("./saved-known.js").Finder>} finder
   * @param {InstanceType<typeof import("./saved-functions.js").Functions>} functions
   * @param {(text: string) => string} relocate
   */
  constructor(folder, needs, finder, functions, relocate) {
    this.#folder = folder;
    this.#needs = needs;
    this.#finder = finder;
    this.#functions = functions;
    this.#relocate = relocate;
  }

  /**
   * If this throws, it forgets what it has half made.
   * @param {string} table
   * @param {Token} token
   */
  read(table, token) {
    /** @type {any[]} */
    const fresh = (this.#fresh = []);
    try {
      const value = this.#valueOf(token, table);
      for (let at = 0; at < fresh.length; at += 2) this.#fill(fresh[at], fresh[at + 1]);
      return value;
    } catch (error) {
      for (let at = 0; at < fresh.length; at += 2) fresh[at].made[fresh[at + 1]] = undefined;
      throw error;
    }
  }

  /**
   * @param {Token} token
   * @param {string} table
   * @returns {any}
   */
  #valueOf(token, table) {
    if (typeof token === "string") return this.#relocate(token);
    if (typeof token !== "object" || token === null) return token;
    const { 0: first, 1: second } = token;
    if (typeof first === "number") {
      return this.#record(second === undefined ? table : this.#needs[table][second], first);
    }
    switch (first) {
      case "undefined":
        return undefined;
      case "number":
        return Number(second);
      case "bigint":
        return bigIntFromHex(second);
      case "symbol-for":
        return Symbol.for(second);
      case "symbol":
        return present(Reflect.get(Symbol, second), `Symbol.${second}`);
      case "prototype-of":
        return present(dataClasses.get(second), second).prototype;
      case "span": {
        const buffer = this.#valueOf(second, table);
        new Uint8Array(buffer).set(ProgramBuffer.from(token[3], "base64"), token[2]);
        return buffer;
      }
    }
    throw new Refusal(DAMAGED);
  }

  /**
   * @param {string} name
   * @param {number} number
   */
  #record(name, number) {
    let table = this.#tables.get(name);
    if (table === undefined) this.#tables.set(name, (table = new Table(name, this.#file(name))));
    if (table.made[number] === undefined) {
      table.made[number] = this.#make(table, table.starts[number]);
      this.#fresh.push(table, number);
    }
    return table.made[number];
  }

  /**
   * @param {Table} table
   * @param {number} start
   */
  #make({ name, tokens }, start) {
    const [kind, prototype] = /** @type {Shape} */ (tokens[start]);
    /** @param {number} position */
    const content = (position) => this.#valueOf(tokens[start + 2 + position], name);
    const [first, second] = [tokens[start + 2], tokens[start + 3]];
    switch (kind) {
      case "object":
        return Object.create(this.#valueOf(prototype, name));
      case "array":
        return construct("Array");
      case "numbers": {
        const array = construct("Array");
        const numbers = new Float64Array(copyOf(this.#file(`${name}.${first}`)));
        for (let index = 0; index < numbers.length; index++) array[index] = numbers[index];
        return array;
      }
      case "map":
        return construct("Map");
      case "set":
        return construct("Set");
      case "error":
        return construct("Error");
      case "date":
        return construct("Date", content(0));
      case "regexp":
        return makeRegExp(first, content(1));
      case "boxed":
        return dataClasses.get("Object")(content(0));
      case "bytes":
        if (first === "zeros") return construct("ArrayBuffer", second);
        return copyOf(
          first === "file" ? this.#file(`${name}.${second}`) : ProgramBuffer.from(second, "base64"),
        );
      case "view":
        return construct(first, content(1), content(2), content(3));
      case "text":
        return this.#relocate(
          first === "inline" ? second : this.#file(`${name}.${second}`).toString(first),
        );
      case "symbol":
        return Symbol(content(0));
      case "function":
        return this.#makeFunction(JSON.parse(first));
      case "prototype":
        return content(0).prototype;
      case "member":
        return this.#member([0, 1, 2, 3].map(content));
      case "known":
        return this.#finder.find(JSON.parse(first));
    }
    throw new Refusal(DAMAGED);
  }

  /** @param {import("./saved-functions.js").Recipe} recipe */
  #makeFunction(recipe) {
    const made = this.#functions.make(recipe);
    // Now, before filling the class can replace any of them.
    if (recipe.form === "class") this.#members.set(made, [...membersOf(made)]);
    return made;
  }

  /** @param {any[]} wanted */
  #member(wanted) {
    const members = this.#members.get(wanted[0]) ?? [];
    const found = members.find(([member]) => member.every((part, at) => part === wanted[at]));
    return present(found?.[1], `the method ${String(wanted[2])}`);
  }

  /**
   * @param {Table} table
   * @param {number} number
   */
  #fill({ name, tokens, starts, made }, number) {
    let at = starts[number];
    const [kind, prototypeToken, isExtensible, keyTokens, flags] = /** @type {Shape} */ (
      tokens[at]
    );
    if (kind === "known" || kind === "text" || kind === "symbol") return;
    const target = made[number];
    const end = at + 2 + tokens[at + 1];
    const next = () => this.#valueOf(tokens[at++], name);
    for (at += 2; at < end;) {
      if (kind === "array") target[target.length] = next();
      else if (kind === "map") Map.prototype.set.call(target, next(), next());
      else if (kind === "set") Set.prototype.add.call(target, next());
      else at = end;
    }
    const prototype = this.#valueOf(prototypeToken, name);
    if (prototype !== undefined && prototype !== getPrototypeOf(target))
      setPrototypeOf(target, prototype);
    const keys = keyTokens.map((key) => this.#valueOf(key, name));
    if (kind === "error") Reflect.deleteProperty(target, "stack");
    if (kind === "function" || kind === "prototype") {
      for (const key of ownKeys(target))
        if (!keys.includes(key)) Reflect.deleteProperty(target, key);
    }
    for (const [position, key] of keys.entries()) {
      const flag = flags[position];
      const enumerable = Boolean(flag & Flag.ENUMERABLE);
      const configurable = Boolean(flag & Flag.CONFIGURABLE);
      const property =
        flag & Flag.ACCESSOR
          ? { get: next(), set: next(), enumerable, configurable }
          : { value: next(), writable: Boolean(flag & Flag.WRITABLE), enumerable, configurable };
      defineProperty(target, key, property);
    }
    if (!isExtensible) preventExtensions(target);
  }

  /** @param {string} name */
  #file(name) {
    return readFileSync(join(this.#folder, basename(name)));
  }
}

/**
 * @param {string} className
 * @param {unknown[]} args
 * @returns {any}
 */
function construct(className, ...args) {
  return Reflect.construct(present(dataClasses.get(className), className), args);
}

/**
 * @param {string} source
 * @param {string} flags
 */
function makeRegExp(source, flags) {
  try {
    return construct("RegExp", source, flags);
  } catch (error) {
    throw new Refusal(`Node ${process.versions.node} cannot make its RegExp: ${error}`);
  }
}

/**
 * Copies bytes into an `ArrayBuffer` of the program's.
 * @param {Uint8Array} bytes
 * @returns {ArrayBuffer}
 */
function copyOf(bytes) {
  const buffer = construct("ArrayBuffer", bytes.length);
  new Uint8Array(buffer).set(bytes);
  return buffer;
}

/**
 * @template T
 * @param {T | undefined} value
 * @param {string} name
 */
function present(value, name) {
  if (value !== undefined) return value;
  throw new Refusal(`it needs ${name}, which Node ${process.versions.node} lacks`);
}

module.exports = { Reader };
