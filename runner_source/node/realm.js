// What we need from the program's realm, taken before any program can change it.
"use strict";

/** @type {typeof globalThis} */
// @ts-expect-error: `main.js` puts it in this realm
const globals = programGlobals;

const { apply } = Reflect;
const { utf8Slice, utf8Write } = /** @type {any} */ (globals.Buffer.prototype);
const { byteLength, allocUnsafeSlow } = globals.Buffer;
const { then } = globals.Promise.prototype;
const { set: copyInto } = Uint8Array.prototype;

module.exports = {
  globals,
  types: { ...require("node:util").types },
  inspect: require("node:util").inspect,
  parseJson: globals.JSON.parse,
  ProgramPromise: globals.Promise,
  ProgramError: globals.Error,

  /**
   * @param {Uint8Array} bytes
   * @returns {string}
   */
  decodeText: (bytes) => apply(utf8Slice, bytes, [0, bytes.length]),

  /**
   * A lone surrogate becomes U+FFFD.
   * @param {string} text
   */
  encodeText(text) {
    const bytes = new Uint8Array(byteLength(text));
    apply(utf8Write, bytes, [text, 0, bytes.length]);
    return bytes;
  },

  /**
   * Copies bytes into a `Buffer` of the program's.
   * @param {Uint8Array} bytes
   * @returns {Buffer}
   */
  toBuffer(bytes) {
    const buffer = allocUnsafeSlow(bytes.length);
    apply(copyInto, buffer, [bytes]);
    return buffer;
  },

  /**
   * @param {Promise<unknown>} promise
   * @param {(value: unknown) => void} onValue
   * @param {(error: unknown) => void} onError
   */
  whenSettled(promise, onValue, onError) {
    apply(then, promise, [onValue, onError]);
  },
};
