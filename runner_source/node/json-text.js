// Notices a program that reads JSON text as if it had been parsed.
//
// Most tools send their data as text, and a program cannot know that of a tool it was never told
// of. In JavaScript `text.items` is then just `undefined`. The text must stay a plain string, so
// once a program may hold such text, each of its words becomes a getter on `String.prototype`,
// which gives what it would have given and sends a note. A proxy in the prototype chain would need
// no words, but V8 would then give up its fast paths for every array.
"use strict";

const { globals, ownProperty } = require("./realm.js");

const { prototype } = globals.String;
const { prototype: objectPrototype } = globals.Object;
const { defineProperty, deleteProperty, get: readFrom } = Reflect;
const AFTER_A_DOT = /(?<=\.)[A-Za-z_$][\w$]*/g;
const ANY_WORD = /(?<![\w$])[A-Za-z_$][\w$]*/g;
const MAX_WORDS = 2000;
const OPENS_LIKE_JSON = /^\s*(\{\s*["}]|\[\s*[[\]"{\d-])/;

class JsonTextDetector {
  #link;
  /** @type {Map<string, () => unknown>} By word. The longest unused is first. */
  #getters = new Map();
  /** The step's source, until its words are being watched. */
  #unwatchedCode = "";
  #hasNoted = false;

  /** @param {InstanceType<typeof import("./link.js").Link>} link */
  constructor(link) {
    this.#link = link;
  }

  /** @param {import("./worker.js").Program} program */
  begin({ code, in_session: inSession }) {
    this.#hasNoted = false;
    // A program that extends strings itself would take our getters for methods that exist.
    const extendsStrings = code.includes("String.prototype");
    this.#unwatchedCode = extendsStrings ? "" : code;
    if (extendsStrings) this.#forgetAllBut(0);
    if (inSession) this.#watchCode(); // The text may be in a variable already.
  }

  /** @param {unknown} reply What a host function gave. */
  receive(reply) {
    if (!this.#unwatchedCode) return;
    const isRecord = typeof reply === "object" && reply !== null && !ArrayBuffer.isView(reply);
    if ((isRecord ? Object.values(reply) : [reply]).some(isJsonText)) this.#watchCode();
  }

  #watchCode() {
    const code = this.#unwatchedCode;
    this.#unwatchedCode = "";
    const words = new Set([...(code.match(AFTER_A_DOT) ?? []), ...(code.match(ANY_WORD) ?? [])]);
    for (const word of [...words].slice(0, MAX_WORDS)) {
      const getter = this.#getters.get(word) ?? (word in prototype ? null : this.#watch(word));
      this.#getters.delete(word);
      if (getter !== null) this.#getters.set(word, getter);
    }
    this.#forgetAllBut(MAX_WORDS);
  }

  /** @param {number} count */
  #forgetAllBut(count) {
    for (const [word, getter] of this.#getters) {
      if (this.#getters.size <= count) return;
      if (ownProperty(prototype, word)?.get === getter) deleteProperty(prototype, word);
      this.#getters.delete(word);
    }
  }

  /** @param {string} word */
  #watch(word) {
    const notice = (/** @type {unknown} */ text) => this.#notice(text, word);
    const property = {
      /** @returns {unknown} */
      get() {
        const inherited = readFrom(objectPrototype, word, this);
        if (inherited === undefined) notice(this);
        return inherited;
      },
      /** @param {unknown} value A package may add its own methods to strings. */
      set(value) {
        const plain = { value, writable: true, enumerable: true, configurable: true };
        if (typeof this === "object") defineProperty(this, word, plain);
      },
      configurable: true,
    };
    defineProperty(prototype, word, property);
    return property.get;
  }

  /**
   * @param {unknown} text
   * @param {string} word
   */
  #notice(text, word) {
    // A lone bracket is what `rows[0]` gives, if `rows` is the text of an array.
    if (this.#hasNoted || !(text === "[" || isJsonText(text))) return;
    this.#hasNoted = true;
    this.#link.note(
      `The program read \`.${word}\` from JSON that is still text, and got undefined. ` +
        "Parse the text with `JSON.parse` first.",
    );
  }
}

/** @param {unknown} value */
function isJsonText(value) {
  return typeof value === "string" && OPENS_LIKE_JSON.test(value);
}

module.exports = { JsonTextDetector };
