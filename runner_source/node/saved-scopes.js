// Finds the variables that a function closes over. Only the inspector can see them. It is used from
// inside this process, and listens on no port.
"use strict";

const { globals } = require("./realm.js");
const { Refusal } = require("./saved-format.js");

/** The global through which values pass to and from the inspector. */
const EXCHANGE_NAME = "$runtime$inspected";

/** @typedef {{description: string, object: Record<string, any>}} Scope */

class Scopes {
  /** @type {import("node:inspector").Session | null} */
  #session = null;

  constructor() {
    try {
      this.#session = new (require("node:inspector").Session)();
    } catch {
      // This Node was built without it.
    }
  }

  get isAvailable() {
    return this.#session !== null;
  }

  /**
   * Innermost first, and without the global scope.
   * @param {Function} target
   * @returns {Scope[]}
   */
  of(target) {
    /** @type {{target: Function, scopes?: Scope[]}} */
    const exchange = { target };
    if (!Reflect.defineProperty(globals, EXCHANGE_NAME, { value: exchange, configurable: true })) {
      throw new Refusal("a function, while the global object is frozen");
    }
    this.#session?.connect();
    try {
      const { objectId } = this.#ask("evaluate", { expression: `${EXCHANGE_NAME}.target` }).result;
      /** @type {{name: string, value: {objectId: string}}[]} */
      const inner = this.#ask("getProperties", {
        objectId,
        ownProperties: true,
      }).internalProperties;
      const list = inner.find(({ name }) => name === "[[Scopes]]");
      if (list === undefined) return [];
      const functionDeclaration = `function () { ${EXCHANGE_NAME}.scopes = this }`;
      this.#ask("callFunctionOn", { objectId: list.value.objectId, functionDeclaration });
      return Object.values(exchange.scopes ?? []).slice(0, -1);
    } finally {
      this.disconnect();
    }
  }

  /** An interrupt can leave it connected. */
  disconnect() {
    this.#session?.disconnect();
    Reflect.deleteProperty(globals, EXCHANGE_NAME);
  }

  /**
   * The answer comes before `post` returns.
   * @param {string} method
   * @param {object} parameters
   * @returns {any}
   */
  #ask(method, parameters) {
    let answer;
    this.#session?.post(`Runtime.${method}`, parameters, (_, result) => (answer = result));
    if (answer === undefined) throw new Refusal("a function that could not be inspected");
    return answer;
  }
}

module.exports = { Scopes };
