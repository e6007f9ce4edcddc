// Writes values to tables, in the format of `saved-format.js`. The same value gives the same bytes.
"use strict";

const { createHash } = require("node:crypto");
const { appendFileSync, rmSync } = require("node:fs");
const { join } = require("node:path");
const { dataClasses, types } = require("./realm.js");
const { Flag, Refusal } = require("./saved-format.js");
const { FUNCTION_PROTOTYPES } = require("./saved-functions.js");
const { DATA_PROTOTYPES } = require("./saved-known.js");
const { Disassembler, flagsOf, knownBy, propertyOf } = require("./saved-parts.js");

// eslint-disable-next-line no-redeclare -- in this realm, each use of a global is a slow call
const { Array, JSON, Math, Number, Object } = globalThis;
const { apply, get, getPrototypeOf, isExtensible } = Reflect;
const ProgramBuffer = dataClasses.get("Buffer");
const { base64Slice } = ProgramBuffer.prototype;
const TOKENS_PER_LINE = 4096;
/** A collection of this many has a table of its own. */
const LARGE_COLLECTION = 10_000;
/** A text this long is written only once, however many hold it. */
const SHARED_TEXT_CHARS = 1024;
/** Text and bytes of this length have a file of their own. */
const OWN_FILE_LENGTH = 64 * 1024;
/** Small `Buffer`s lie side by side in pools of this size, among whatever was there before. */
const POOL_BYTES = ProgramBuffer.poolSize;
/** Each takes long to examine and to compile, so a variable with more would hold up the others. */
const MAX_FUNCTIONS = 1000;
/** A value's place is `record * MAX_TABLES + table`. */
const MAX_TABLES = 2 ** 24;
/** Their contents are JSON primitives, to be written as they are. */
const LITERAL_KINDS = new Set(["bytes", "function", "known", "regexp", "text"]);
const WELL_KNOWN_SYMBOLS = new Map(
  Object.getOwnPropertyNames(Symbol).map((name) => [get(Symbol, name), name]),
);

/**
 * @typedef {import("./saved-format.js").Shape} Shape
 * @typedef {import("./saved-format.js").Token} Token
 * @typedef {import("./saved-parts.js").Parts} Parts
 */

class Table {
  /** @type {unknown[]} The value of each record, including those that are not written yet. */
  values = [];
  /** @type {Map<Table, number>} */
  needs = new Map();
  /** @type {Map<string, number>} */
  shapes = new Map();
  /** @type {{shape: Shape, number: number} | null} The next record is likely to have it too. */
  latest = null;
  /** @type {Token[]} */
  line = [];
  files = 0;

  /**
   * @param {string} name
   * @param {number} number
   */
  constructor(name, number) {
    this.name = name;
    this.number = number;
  }
}

class Writer {
  #folder;
  #known;
  #disassembler;
  #symbols;
  /** @type {Table[]} */
  #tables = [];
  /** @type {Map<unknown, number>} Each value's record and table, as one number to save memory. */
  #places = new Map();
  /** @type {{stem: string, firstTable: number, files: Set<string>, bytes: number, functions: number}} */
  #variable = { stem: "", firstTable: 0, files: new Set(), bytes: 0, functions: 0 };

  /**
   * @param {string} folder
   * @param {InstanceType<typeof import("./saved-known.js").KnownObjects>} known
   * @param {InstanceType<typeof import("./saved-functions.js").Functions>} functions
   * @param {{value: unknown}[]} variables
   */
  constructor(folder, known, functions, variables) {
    this.#folder = folder;
    this.#known = known;
    this.#disassembler = new Disassembler(known, functions);
    this.#symbols = new Set(
      variables.map(({ value }) => value).filter((it) => typeof it === "symbol"),
    );
  }

  /**
   * If this throws, it leaves no trace, so later variables write what they share with this one.
   * @param {string} name
   * @param {unknown} value
   */
  add(name, value) {
    const stem = createHash("sha256").update(JSON.stringify(name)).digest("hex").slice(0, 16);
    const firstTable = this.#tables.length;
    this.#variable = { stem, firstTable, files: new Set(), bytes: 0, functions: 0 };
    try {
      const table = this.#newTable();
      const token = this.#tokenFor(value, table);
      for (let at = firstTable; at < this.#tables.length; at++) this.#writeTable(this.#tables[at]);
      return { table: table.name, value: token, bytes: this.#variable.bytes };
    } catch (error) {
      for (const table of this.#tables.splice(firstTable)) {
        for (const each of table.values) this.#places.delete(each);
      }
      for (const file of this.#variable.files) rmSync(join(this.#folder, file), { force: true });
      throw error;
    }
  }

  needs() {
    const withNeeds = this.#tables.filter(({ needs }) => needs.size > 0);
    return Object.fromEntries(
      withNeeds.map(({ name, needs }) => [name, [...needs.keys()].map((other) => other.name)]),
    );
  }

  #newTable() {
    const { stem, firstTable } = this.#variable;
    const number = this.#tables.length;
    this.#tables.push(new Table(`${stem}-${number - firstTable}`, number));
    return this.#tables[number];
  }

  /**
   * @param {any} value
   * @param {Table} table
   * @returns {Token}
   */
  #tokenFor(value, table) {
    switch (typeof value) {
      case "number":
        if (Object.is(value, -0)) return ["number", "-0"];
        return Number.isFinite(value) ? value : ["number", `${value}`];
      case "string":
        return value.length < SHARED_TEXT_CHARS ? value : this.#reference(value, table);
      case "boolean":
        return value;
      case "undefined":
        return ["undefined"];
      case "bigint":
        return ["bigint", value.toString(16)];
      case "symbol":
        if (Symbol.keyFor(value) !== undefined) return ["symbol-for", Symbol.keyFor(value)];
        if (WELL_KNOWN_SYMBOLS.has(value)) return ["symbol", WELL_KNOWN_SYMBOLS.get(value)];
        return this.#reference(value, table);
      default:
        if (value === null) return null;
        if (DATA_PROTOTYPES.has(value)) return ["prototype-of", DATA_PROTOTYPES.get(value)];
        return mayBePool(value)
          ? this.#span(value, 0, POOL_BYTES, table)
          : this.#reference(value, table);
    }
  }

  /**
   * @param {unknown} value
   * @param {Table} table
   */
  #reference(value, table) {
    let place = this.#places.get(value);
    if (place === undefined) {
      const home = table.values.length > 0 && isLarge(value) ? this.#newTable() : table;
      place = (home.values.push(value) - 1) * MAX_TABLES + home.number;
      this.#places.set(value, place);
    }
    const record = Math.floor(place / MAX_TABLES);
    const home = this.#tables[place % MAX_TABLES];
    if (home === table) return [record];
    if (!table.needs.has(home)) table.needs.set(home, table.needs.size);
    return [record, table.needs.get(home)];
  }

  /**
   * @param {ArrayBuffer} pool
   * @param {number} offset
   * @param {number} length
   * @param {Table} table
   */
  #span(pool, offset, length, table) {
    return [
      "span",
      this.#reference(pool, table),
      offset,
      base64(new Uint8Array(pool, offset, length)),
    ];
  }

  /** @param {Table} table */
  #writeTable(table) {
    // The list grows as the records refer to more, so no depth of nesting can overflow the stack.
    for (const value of table.values) {
      const parts = this.#partsOf(value, table);
      const { kind, contents, keys } = parts;
      const holder = /** @type {object} */ (value);
      const properties = keys?.map((key) => propertyOf(holder, key)) ?? [];
      const hasPrototype = keys !== undefined && !isPlainFunction(parts, holder);
      const prototype = hasPrototype ? getPrototypeOf(holder) : undefined;
      const canExtend = keys === undefined || isExtensible(holder);
      this.#putShape([kind, prototype, canExtend, keys ?? [], properties.map(flagsOf)], table);
      this.#put(contents.length, table);
      if (kind === "view") this.#putView(holder, contents, table);
      else if (LITERAL_KINDS.has(kind)) for (const content of contents) this.#put(content, table);
      else for (const content of contents) this.#put(this.#tokenFor(content, table), table);
      for (const property of properties) {
        const isAccessor = flagsOf(property) & Flag.ACCESSOR;
        this.#put(this.#tokenFor(isAccessor ? property.get : property.value, table), table);
        if (isAccessor) this.#put(this.#tokenFor(property.set, table), table);
      }
    }
    this.#endLine(table);
    table.shapes.clear();
  }

  /**
   * @param {Shape} shape It has values in place of tokens.
   * @param {Table} table
   */
  #putShape(shape, table) {
    if (table.latest !== null && isSame(shape, table.latest.shape)) {
      return this.#put(table.latest.number, table);
    }
    const [kind, prototype, canExtend, keys, flags] = shape;
    const keyTokens = keys.map((key) => this.#tokenFor(key, table));
    const written = [kind, this.#tokenFor(prototype, table), canExtend, keyTokens, flags];
    const text = JSON.stringify(written);
    const known = table.shapes.get(text);
    this.#put(known ?? written, table);
    table.latest = { shape, number: known ?? table.shapes.size };
    table.shapes.set(text, table.latest.number);
  }

  /**
   * Also writes the file of anything that has one.
   * @param {any} value
   * @param {Table} table
   * @returns {Parts}
   */
  #partsOf(value, table) {
    if (typeof value === "string") {
      if (value.length < OWN_FILE_LENGTH) return { kind: "text", contents: ["inline", value] };
      const encoding = /\p{Surrogate}/u.test(value) ? "utf16le" : "utf8";
      return {
        kind: "text",
        contents: [encoding, this.#writeFile(ProgramBuffer.from(value, encoding), table)],
      };
    }
    if (typeof value === "symbol") {
      const path = this.#known.pathOf(value);
      if (path !== undefined) return knownBy(path);
      // Any other may be a package's own, and a copy would mean nothing to the package.
      if (this.#symbols.has(value)) return { kind: "symbol", contents: [value.description] };
      throw new Refusal(`${String(value)}, a symbol that no variable names`);
    }
    const parts = this.#disassembler.partsOf(value);
    const { kind, contents } = parts;
    if (kind === "function" && ++this.#variable.functions > MAX_FUNCTIONS) {
      throw new Refusal(`over ${MAX_FUNCTIONS} functions`);
    }
    if (kind === "bytes") return { ...parts, contents: this.#contentsOfBytes(value, table) };
    if (kind === "array" && contents.length >= LARGE_COLLECTION && contents.every(isNumber)) {
      const file = this.#writeFile(new Float64Array(/** @type {number[]} */ (contents)), table);
      return { ...parts, kind: "numbers", contents: [file] };
    }
    return parts;
  }

  /**
   * @param {ArrayBuffer} buffer
   * @param {Table} table
   */
  #contentsOfBytes(buffer, table) {
    const bytes = new Uint8Array(buffer);
    if (mayBePool(buffer)) return ["zeros", bytes.length];
    if (bytes.length < OWN_FILE_LENGTH) return ["base64", base64(bytes)];
    return ["file", this.#writeFile(bytes, table)];
  }

  /**
   * Of a pool, only what the `Buffer` covers is saved.
   * @param {object} view
   * @param {any[]} contents
   * @param {Table} table
   */
  #putView(view, [className, buffer, offset, length], table) {
    const isPooled = getPrototypeOf(view) === ProgramBuffer.prototype && mayBePool(buffer);
    const bytes = isPooled
      ? this.#span(buffer, offset, length, table)
      : this.#tokenFor(buffer, table);
    for (const token of [className, bytes, offset, length]) this.#put(token, table);
  }

  /**
   * @param {Token} token
   * @param {Table} table
   */
  #put(token, table) {
    if (table.line.push(token) >= TOKENS_PER_LINE) this.#endLine(table);
  }

  /** @param {Table} table */
  #endLine(table) {
    if (table.line.length > 0) this.#append(table.name, `${JSON.stringify(table.line)}\n`);
    table.line = [];
  }

  /**
   * @param {Uint8Array | Float64Array} bytes
   * @param {Table} table
   */
  #writeFile(bytes, table) {
    const name = `${table.files++}`;
    this.#append(`${table.name}.${name}`, bytes);
    return name;
  }

  /**
   * No file is left open, since an interrupt runs no `finally`.
   * @param {string} file
   * @param {string | Uint8Array | Float64Array} data
   */
  #append(file, data) {
    this.#variable.files.add(file);
    this.#variable.bytes += typeof data === "string" ? data.length : data.byteLength;
    appendFileSync(join(this.#folder, file), /** @type {Uint8Array} */ (data));
  }
}

/**
 * A class has its parent for a prototype. Any other function has the one that it is made with.
 * @param {Parts} parts
 * @param {object} value
 */
function isPlainFunction({ kind }, value) {
  if (kind !== "function" && kind !== "member") return false;
  return FUNCTION_PROTOTYPES.includes(getPrototypeOf(value));
}

/**
 * @param {Shape} first
 * @param {Shape} second
 */
function isSame(first, second) {
  const { 3: keys, 4: flags } = second;
  return (
    first[0] === second[0] &&
    first[1] === second[1] &&
    first[2] === second[2] &&
    first[3].length === keys.length &&
    first[3].every((key, at) => key === keys[at] && first[4][at] === flags[at])
  );
}

/** @param {any} value */
function isLarge(value) {
  if (typeof value !== "object" || types.isProxy(value)) return false;
  if (Array.isArray(value)) return value.length >= LARGE_COLLECTION;
  const holder = types.isMap(value) ? Map : types.isSet(value) ? Set : undefined;
  return holder !== undefined && get(holder.prototype, "size", value) >= LARGE_COLLECTION;
}

/** @param {unknown} value */
function mayBePool(value) {
  return (
    types.isArrayBuffer(value) && get(ArrayBuffer.prototype, "byteLength", value) === POOL_BYTES
  );
}

/** @param {unknown} value */
function isNumber(value) {
  return typeof value === "number";
}

/**
 * @param {Uint8Array} bytes
 * @returns {string}
 */
function base64(bytes) {
  return apply(base64Slice, bytes, [0, bytes.length]);
}

module.exports = { Writer };
