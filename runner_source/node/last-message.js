// Turns the way that a program ended into its last message, and shows its result.
"use strict";

const { EventEmitter } = require("node:events");
const { hasRichForm } = require("./display.js");
const { describe } = require("./errors.js");
const { Kind } = require("./link.js");
const { inspect } = require("./realm.js");
const values = require("./values.js");

/**
 * @typedef {import("./worker.js").Program} Program
 * @typedef {[kind: number, body: Uint8Array[]]} LastMessage
 */

/** @type {LastMessage} */
const NO_VALUE = [Kind.RESULT, []];

class LastMessageBuilder {
  #link;
  #display;
  #print = process.stdout.write;
  /** @type {Map<string, string[]>} The lines of each program, by its file name. */
  sources = new Map();

  /**
   * @param {InstanceType<typeof import("./link.js").Link>} link
   * @param {InstanceType<typeof import("./display.js").Display>} display
   */
  constructor(link, display) {
    this.#link = link;
    this.#display = display;
  }

  /**
   * @param {unknown} value
   * @param {Program} program
   * @param {boolean} isReturned Otherwise it is the last expression.
   * @returns {LastMessage}
   */
  ofValue(value, program, isReturned) {
    if (value === undefined || program.mode === "script") return NO_VALUE;
    try {
      if (isReturned || program.mode === "function")
        return this.#encodeResult(value, program, isReturned);
      if (!isWorkInProgress(value)) this.#display.showResult(value);
      return NO_VALUE;
    } catch (error) {
      return this.ofError(error);
    }
  }

  /** @param {unknown} error */
  ofError(error) {
    const { message, traceback } = describe(error, this.sources);
    if (message === "RangeError: Array buffer allocation failed") {
      return failure({ limit: "memory_bytes" });
    }
    return failure({ kind: "exception", message, traceback, exit_code: 1 });
  }

  /**
   * @param {unknown} value
   * @param {Program} program
   * @param {boolean} isReturned
   * @returns {LastMessage}
   */
  #encodeResult(value, { mode, strict, output_bytes: maxBytes }, isReturned) {
    if (value === null) return NO_VALUE;
    let hasLostNumbers = false;
    const onNonFinite = mode === "notebook" && !strict ? () => (hasLostNumbers = true) : undefined;
    try {
      const options = { name: "result", strict, maxBytes, convertsObjects: isReturned };
      const body = values.encodeValue(value, { ...options, onNonFinite });
      if (hasLostNumbers) this.#link.note("The value has null in place of NaN or Infinity.");
      if (hasRichForm(value)) this.#display.showResult(value);
      return [Kind.RESULT, body];
    } catch (error) {
      if (error instanceof values.UnsupportedTypeError && !strict && !isReturned) {
        return this.#printInstead(value);
      }
      const isTooLarge = error instanceof values.TooLargeError;
      if (!isTooLarge && !(error instanceof values.UnserializableError)) throw error;
      this.#display.showResult(value);
      if (isTooLarge) return failure({ limit: "output_bytes" });
      return failure({ kind: "invalid-output", message: error.describe(), exit_code: 0 });
    }
  }

  /**
   * In the default mode, a last expression that is not data is printed instead of returned.
   * @param {unknown} value
   */
  #printInstead(value) {
    if (!isWorkInProgress(value)) {
      const text = inspect(value);
      this.#print(`${text}\n`);
      this.#display.showResult(value, text);
    }
    return NO_VALUE;
  }
}

/**
 * A timer, a child process, a server or a stream. The statement that gave it was there for its
 * effect, and nobody wants to read its insides.
 * @param {any} value
 */
function isWorkInProgress(value) {
  const methods = value instanceof EventEmitter ? ["unref", "pipe", "question"] : ["unref"];
  return value === process || methods.some((name) => typeof value?.[name] === "function");
}

/**
 * @param {number} status
 * @returns {LastMessage}
 */
function exited(status) {
  const message = `the program exited with status ${status}`;
  return status ? failure({ kind: "exception", message, exit_code: status }) : NO_VALUE;
}

/**
 * @param {object} fields
 * @returns {LastMessage}
 */
function failure(fields) {
  return [Kind.FAILURE, values.encodeValue(fields)];
}

module.exports = { LastMessageBuilder, NO_VALUE, exited, failure };
