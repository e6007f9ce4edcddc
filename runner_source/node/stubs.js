// The objects through which a program calls the host's functions.
"use strict";

const { isStale } = require("./leftovers.js");
const { Kind } = require("./link.js");
const { ProgramError, ProgramPromise, globals } = require("./realm.js");
const { TooLargeError, UnserializableError, decodeValue, encodeValue } = require("./values.js");

/**
 * @typedef {import("./worker.js").Program} Program
 * @typedef {(message: string, details?: object) => void} Fail
 *
 * @typedef {object} Binding
 * @property {string} name
 * @property {object | null} members Null for a plain function.
 * @property {boolean} [open] It answers for members that the program was not told of.
 * @property {string | null} error_class
 * @property {string} error_attribute
 */

const { captureStackTrace } = ProgramError;
const { prototype: functionPrototype } = globals.Function;
const { prototype: objectPrototype } = globals.Object;
// `await` and `JSON.stringify` look for these on any object, so they must not become stubs.
const PROBES = ["then", "toJSON"];

class Stubs {
  #link;
  #lastCallId = 0;
  #isBackground = false;
  /** @type {Map<number, (kind: number, body: Uint8Array) => void>} */
  #waiting = new Map();
  /** @type {Map<string, ErrorConstructor>} */
  #errorClasses = new Map([["HostError", errorClass("HostError", ProgramError)]]);
  /** @type {Program | null} Its settings also apply to a stub kept from an earlier step. */
  #program = null;
  /** @type {Map<string, unknown>} Stubs are frozen, so later steps can be given the same ones. */
  #globals = new Map();
  /** @type {WeakMap<object, string[]>} The name of each stub, and then that of its member. */
  #paths = new WeakMap();
  /** @type {InstanceType<typeof import("./json-text.js").JsonTextDetector> | null} */
  #jsonText = null;

  /** @param {InstanceType<typeof import("./link.js").Link>} link */
  constructor(link) {
    this.#link = link;
  }

  /**
   * Returns the globals for the program's bindings and their error classes.
   * @param {Program} program
   */
  begin(program) {
    this.#program = program;
    this.#isBackground = program.is_background;
    if (program.bindings !== null) this.#globals = this.#build(program.bindings);
    this.#jsonText?.begin(program);
    return this.#globals;
  }

  /** @param {Binding[]} bindings */
  #build(bindings) {
    /** @type {Map<string, unknown>} */
    const names = new Map([["HostError", this.#errorClass(null)]]);
    for (const binding of Object.values(bindings)) {
      const { name, members, error_class: className } = binding;
      names.set(name, members === null ? this.#stub(binding, null) : this.#namespace(binding));
      if (binding.open)
        this.#jsonText ??= new (require("./json-text.js").JsonTextDetector)(this.#link);
      if (className !== null) names.set(className, this.#errorClass(className));
    }
    for (const [name, value] of names) this.#paths.set(/** @type {object} */ (value), [name]);
    return names;
  }

  /**
   * How a program reaches a stub or an error class, even one of an earlier step.
   * @param {unknown} value
   */
  pathOf(value) {
    return this.#paths.get(/** @type {object} */ (value));
  }

  get waitingCalls() {
    return this.#waiting.size;
  }

  /** Calls still waiting never settle, so nothing of this run goes on in a later one. */
  end() {
    this.#program = null;
    this.#waiting.clear();
  }

  /**
   * @param {number} kind
   * @param {number} callId
   * @param {Uint8Array} body
   */
  receive(kind, callId, body) {
    const settle = this.#waiting.get(callId);
    if (settle !== undefined) {
      this.#waiting.delete(callId);
      this.#link.expect(this.#waiting.size > 0);
      settle(kind, body);
    }
  }

  /**
   * @param {string | null} name
   * @returns {ErrorConstructor}
   */
  #errorClass(name) {
    const known = this.#errorClasses.get(name ?? "HostError");
    const made = known ?? errorClass(`${name}`, this.#errorClass(null));
    this.#errorClasses.set(name ?? "HostError", made);
    return made;
  }

  /** @param {Binding} binding */
  #namespace(binding) {
    const members = Object.keys(binding.members ?? {});
    const functions = Object.fromEntries(members.map((name) => [name, this.#stub(binding, name)]));
    return new Proxy(Object.freeze(Object.setPrototypeOf(functions, objectPrototype)), {
      // An unknown member goes to the host, which answers with the nearest names.
      get: (target, key) =>
        typeof key === "symbol" || key in target || PROBES.includes(key)
          ? target[key]
          : this.#stub(binding, key),
    });
  }

  /**
   * @param {Binding} binding
   * @param {string | null} member
   */
  #stub(binding, member) {
    /** @param {unknown[]} args */
    const stub = (...args) => {
      // Made now, while the caller's line is still on the stack.
      const error = new (this.#errorClass(binding.error_class))();
      captureStackTrace(error, stub);
      return new ProgramPromise((resolve, reject) => {
        /** @type {Fail} */
        const fail = (message, details = {}) => {
          const stack = `${error.name}: ${message}${`${error.stack}`.replace(/^.*/, "")}`;
          const fields = { message, stack, [binding.error_attribute]: member ?? binding.name };
          reject(Object.assign(error, fields, details));
        };
        this.#call({ name: binding.name, member, args, kwargs: {} }, resolve, fail);
      });
    };
    Object.defineProperty(stub, "name", { value: member ?? binding.name });
    if (member !== null) this.#paths.set(stub, [binding.name, member]);
    return Object.freeze(Object.setPrototypeOf(stub, functionPrototype));
  }

  /**
   * @param {{name: string, member: string | null, args: unknown[], kwargs: {}}} call
   * @param {(value: unknown) => void} resolve
   * @param {Fail} fail
   */
  #call(call, resolve, fail) {
    if (this.#program === null || isStale()) {
      return this.#isBackground ? fail("the run that made this call has ended") : undefined;
    }
    const { strict, message_bytes: maxBytes } = this.#program;
    // As in JavaScript, so that the host function's own defaults apply.
    while (call.args.length > 0 && call.args.at(-1) === undefined) call.args.pop();
    let body;
    try {
      body = encodeValue(call, { strict, maxBytes, envelope: 2 });
    } catch (error) {
      if (error instanceof UnserializableError) return fail(error.describe());
      if (!(error instanceof TooLargeError)) throw error;
      return fail(`the arguments are over the limit of ${maxBytes} bytes (message_bytes)`);
    }
    this.#waiting.set(++this.#lastCallId, (kind, reply) => {
      const content = decodeValue(reply);
      this.#jsonText?.receive(content);
      if (kind === Kind.REPLY_ERROR) fail(content[0], content[1]);
      else resolve(content);
    });
    this.#link.expect(true);
    this.#link.send(Kind.CALL, body, this.#lastCallId);
  }
}

/**
 * @param {string} name
 * @param {ErrorConstructor} base
 * @returns {ErrorConstructor}
 */
function errorClass(name, base) {
  const made = class extends base {};
  for (const target of [made, made.prototype]) {
    Object.defineProperty(target, "name", { value: name, writable: true, configurable: true });
  }
  return /** @type {ErrorConstructor} */ (made);
}

module.exports = { Stubs };
