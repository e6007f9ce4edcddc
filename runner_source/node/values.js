// Values as bytes. The format is that of `protocol/values.py`; shared vectors hold the two together.
"use strict";

const realm = require("./realm.js");

const { ProgramError, decodeText, encodeText, parseJson, toBuffer, types } = realm;
/** @type {any} */
const objectPrototype = realm.globals.Object.prototype;

const MAX_DEPTH = 200;
const INT_BOUND = 10n ** 4300n;
const ATTACHED_TEXT_CHARS = 1024;
const LONE_SURROGATE = /\p{Surrogate}/gu;
const NEWLINE = 10;
const TypedArray = Object.getPrototypeOf(Uint8Array);

/**
 * @typedef {object} Options
 * @property {string} [name] What errors call the value. Without it, the envelope's key starts the path.
 * @property {number} [envelope] How many of the outer levels are ours.
 * @property {boolean} [strict]
 * @property {number} [maxBytes]
 * @property {boolean} [convertsObjects] Errors, class instances and what has `toJSON` are data.
 * @property {() => void} [onNonFinite] If this is given, such a number becomes null.
 */

class UnserializableError extends Error {
  /** @type {(string | number)[]} innermost first */
  steps = [];

  describe() {
    const [root, ...steps] = [...this.steps].reverse();
    const shown = steps.map((step) => `[${JSON.stringify(step).slice(0, 80)}]`);
    if (shown.length > 12) shown.splice(8, shown.length - 11, "...");
    return `${root}${shown.join("")} cannot be serialized: ${this.message}`;
  }
}

/** The value holds an object that is not data at all. */
class UnsupportedTypeError extends UnserializableError {}

class TooLargeError extends Error {}

class Encoder {
  /** @type {Uint8Array[]} */
  attachments = [];
  attachedBytes = 0;
  enclosing = new Set();

  /** @param {Options} options */
  constructor({ strict = false, maxBytes = Infinity, convertsObjects = false, onNonFinite }) {
    this.strict = strict;
    /** Checked during the walk, since a small value with shared parts can encode to a huge one. */
    this.bytesLeft = maxBytes;
    this.convertsObjects = convertsObjects && !strict;
    this.onNonFinite = onNonFinite;
  }

  /**
   * @param {any} value
   * @param {number} depth
   * @returns {string}
   */
  write(value, depth) {
    this.spend(1);
    if (value === null || (value === undefined && !this.strict)) return "null";
    switch (typeof value) {
      case "boolean":
        return `${value}`;
      case "number":
        if (Number.isFinite(value) || !this.onNonFinite) return writeNumber(value);
        this.onNonFinite();
        return "null";
      case "bigint":
        return this.writeBigInt(value);
      case "string":
        return this.writeText(value);
      case "object":
        return this.writeObject(value, depth);
      default:
        throw this.unsupported(typeof value);
    }
  }

  /** @param {bigint} value */
  writeBigInt(value) {
    const size = value < 0n ? -value : value;
    if (size >= INT_BOUND) throw new UnserializableError("the BigInt has over 4300 digits");
    const text = size < 2n ** 53n ? `${value}` : `{"$int":"${value.toString(16)}"}`;
    this.spend(text.length - 1);
    return text;
  }

  /** @param {string} text */
  writeText(text) {
    if (text.length > this.bytesLeft) throw new TooLargeError();
    const checked = this.wellFormed(text);
    if (text.length >= ATTACHED_TEXT_CHARS) return this.attach("$text", encodeText(checked));
    this.spend(text.length);
    return JSON.stringify(checked);
  }

  /**
   * @param {any} value
   * @param {number} depth
   * @returns {string}
   */
  writeObject(value, depth) {
    if (types.isUint8Array(value)) return this.attach("$bytes", bytesOf(value));
    if (types.isPromise(value)) {
      throw new UnserializableError("the Promise was never awaited; add `await`, or `Promise.all`");
    }
    if (!this.strict && types.isAnyArrayBuffer(value)) {
      return this.attach("$bytes", new Uint8Array(value));
    }
    if (!this.strict && types.isDate(value)) {
      const time = Date.prototype.getTime.call(value);
      if (Number.isNaN(time)) throw new UnserializableError("the Date is invalid");
      return this.writeText(new Date(time).toISOString());
    }
    const items = this.itemsOf(value);
    const hasOwnForm = items === null && this.convertsObjects && hasToJson(value);
    const pairs = items === null && !hasOwnForm ? this.pairsOf(value) : [];
    if (this.enclosing.has(value)) {
      throw new UnserializableError(`the ${typeName(value)} contains itself (a cycle)`);
    }
    if (depth >= MAX_DEPTH) {
      throw new UnserializableError(
        `the ${typeName(value)} is nested over ${MAX_DEPTH} levels deep`,
      );
    }
    this.enclosing.add(value);
    let text;
    if (hasOwnForm) text = this.write(value.toJSON(""), depth + 1);
    else text = items === null ? this.writeMap(pairs, depth) : this.writeList(items, depth);
    this.enclosing.delete(value);
    return text;
  }

  /**
   * @param {any} value
   * @returns {ArrayLike<unknown> | null}
   */
  itemsOf(value) {
    if (Array.isArray(value)) return value;
    if (this.strict) return null;
    if (types.isTypedArray(value)) return [...TypedArray.prototype.values.call(value)];
    if (!types.isSet(value)) return null;
    const items = [...Set.prototype.values.call(value)];
    const sortable = ["number", "string"].some((type) => items.every((i) => typeof i === type));
    return sortable ? items.sort((a, b) => (a < b ? -1 : 1)) : items;
  }

  /**
   * @param {any} value
   * @returns {[unknown, unknown][]}
   */
  pairsOf(value) {
    if (!this.strict && types.isMap(value)) return [...Map.prototype.entries.call(value)];
    const prototype = Object.getPrototypeOf(value);
    if (prototype === null || Object.getPrototypeOf(prototype) === null) {
      return Object.entries(value).filter(([, item]) => item !== undefined || this.strict);
    }
    const fields = this.convertsObjects ? fieldsOf(value) : null;
    if (fields === null) throw this.unsupported(typeName(value));
    // A function in an instance's field is one of its methods.
    return Object.entries(fields).filter(([, it]) => it !== undefined && typeof it !== "function");
  }

  /**
   * @param {ArrayLike<unknown>} items
   * @param {number} depth
   */
  writeList(items, depth) {
    const parts = [];
    for (let index = 0; index < items.length; index++) {
      parts.push(this.writeInside(index, items[index], depth));
    }
    return `[${parts.join(",")}]`;
  }

  /**
   * @param {[unknown, unknown][]} pairs
   * @param {number} depth
   */
  writeMap(pairs, depth) {
    /** @type {Map<string, string>} */
    const parts = new Map();
    for (const [key, item] of pairs) {
      if (key !== null && !["string", "number", "boolean", "bigint"].includes(typeof key)) {
        throw new UnsupportedTypeError(`it has a key of type ${typeName(key)}; use text keys`);
      }
      const text = this.wellFormed(`${key}`);
      this.spend(text.length);
      if (parts.has(text)) throw new UnserializableError(`two of its keys collide as '${text}'`);
      const escaped = JSON.stringify(text.startsWith("$") ? `$${text}` : text);
      parts.set(text, `${escaped}:${this.writeInside(text, item, depth)}`);
    }
    return `{${[...parts.values()].join(",")}}`;
  }

  /**
   * @param {string | number} step
   * @param {unknown} item
   * @param {number} depth
   */
  writeInside(step, item, depth) {
    try {
      return this.write(item, depth + 1);
    } catch (error) {
      if (error instanceof UnserializableError) error.steps.push(step);
      throw error;
    }
  }

  /** @param {string} text */
  wellFormed(text) {
    const replaced = text.replace(LONE_SURROGATE, "\ufffd");
    if (this.strict && replaced !== text) throw new UnserializableError("it has a lone surrogate");
    return replaced;
  }

  /**
   * @param {string} tag
   * @param {Uint8Array} bytes
   */
  attach(tag, bytes) {
    this.spend(bytes.length);
    this.attachments.push(bytes);
    this.attachedBytes += bytes.length;
    return `{"${tag}":[${this.attachedBytes - bytes.length},${bytes.length}]}`;
  }

  /** @param {number} bytes */
  spend(bytes) {
    this.bytesLeft -= bytes;
    if (this.bytesLeft < 0) throw new TooLargeError();
  }

  /** @param {string} type */
  unsupported(type) {
    return new UnsupportedTypeError(
      `its type, ${type}, is not supported${this.strict ? " in strict mode" : ""}; use null, ` +
        "booleans, numbers, strings, Uint8Array, arrays or plain objects",
    );
  }
}

/**
 * Encodes `value` as the pieces of a message's body.
 * @param {unknown} value
 * @param {Options} options
 * @returns {Uint8Array[]}
 */
function encodeValue(value, options = {}) {
  const { name, maxBytes = Infinity, envelope = 0 } = options;
  const encoder = new Encoder(options);
  let document;
  try {
    document = encoder.write(value, -envelope);
  } catch (error) {
    if (error instanceof UnserializableError && name !== undefined) error.steps.push(name);
    throw error;
  }
  const head = encodeText(encoder.attachments.length > 0 ? `${document}\n` : document);
  if (head.length + encoder.attachedBytes > maxBytes) throw new TooLargeError();
  return [head, ...encoder.attachments];
}

/**
 * Decodes what the host sent into objects of the program's realm.
 * @param {Uint8Array} body
 * @returns {any}
 */
function decodeValue(body) {
  const end = body.indexOf(NEWLINE);
  const document = decodeText(end < 0 ? body : body.subarray(0, end));
  const parsed = parseJson(document);
  return document.includes('"$') ? restore(parsed, body.subarray(end + 1)) : parsed;
}

/**
 * @param {any} node
 * @param {Uint8Array} attachments
 * @returns {unknown}
 */
function restore(node, attachments) {
  if (node === null || typeof node !== "object") return node;
  if (Array.isArray(node)) {
    for (let i = 0; i < node.length; i++) node[i] = restore(node[i], attachments);
    return node;
  }
  const pairs = Object.entries(node);
  const [tag, content] = pairs[0] ?? [];
  if (tag === "$int") return bigIntFromHex(content);
  if (tag === "$bytes" || tag === "$text") {
    const bytes = attachments.subarray(content[0], content[0] + content[1]);
    return tag === "$bytes" ? toBuffer(bytes) : decodeText(bytes);
  }
  const object = parseJson("{}");
  for (const [key, item] of pairs) {
    // Defined, not assigned, so that `__proto__` is a key like any other.
    Object.defineProperty(object, key.startsWith("$") ? key.slice(1) : key, {
      value: restore(item, attachments),
      writable: true,
      enumerable: true,
      configurable: true,
    });
  }
  return object;
}

/** @param {string} digits They may follow a minus sign, which `BigInt` takes only in decimal. */
function bigIntFromHex(digits) {
  return digits[0] === "-" ? -BigInt(`0x${digits.slice(1)}`) : BigInt(`0x${digits}`);
}

/**
 * A `toJSON` that was added to `Object.prototype`, or to a `Map`, does not count.
 * @param {any} value
 */
function hasToJson(value) {
  const { toJSON } = value;
  return typeof toJSON === "function" && toJSON !== objectPrototype.toJSON && !types.isMap(value);
}

/**
 * Null if it keeps its state out of sight: in private fields, or as a `RegExp` does.
 * @param {any} instance
 * @returns {object | null}
 */
function fieldsOf(instance) {
  if (types.isNativeError(instance) || instance instanceof ProgramError) {
    const { name, message, cause, errors } = /** @type {any} */ (instance);
    const kind = name === "Error" ? typeName(instance) : name;
    return Object.assign({ name: kind, message }, instance, { cause, errors });
  }
  for (let kind = instance.constructor; kind?.prototype; kind = Object.getPrototypeOf(kind)) {
    if (Function.prototype.toString.call(kind).includes(".#")) return null;
  }
  return Object.prototype.toString.call(instance) === "[object Object]" ? instance : null;
}

/** @param {number} value */
function writeNumber(value) {
  if (!Number.isFinite(value)) {
    throw new UnserializableError(`the number ${value} is not finite; use null or a string`);
  }
  if (Object.is(value, -0)) return "-0.0";
  // Written as plain digits, an inexact number would pass for an exact integer.
  return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : `${value}`;
}

/** @param {Uint8Array} view A view of the program's, whose own getters are not to be trusted. */
function bytesOf(view) {
  const [buffer, offset, length] = ["buffer", "byteOffset", "byteLength"].map((name) =>
    Reflect.get(TypedArray.prototype, name, view),
  );
  return new Uint8Array(buffer, offset, length);
}

/** @param {any} value */
function typeName(value) {
  const name = typeof value === "object" ? Object.getPrototypeOf(value)?.constructor?.name : null;
  return typeof name === "string" && name !== "" ? name : typeof value;
}

module.exports = {
  TooLargeError,
  UnserializableError,
  UnsupportedTypeError,
  bigIntFromHex,
  decodeValue,
  encodeValue,
};
