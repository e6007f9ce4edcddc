// Saves a session's variables as files in a folder, and restores them. See `saved-format.js`.
"use strict";

const { mkdirSync, readFileSync, rmSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");
const { types } = require("./realm.js");
const { DAMAGED, FORMAT, INDEX, Refusal } = require("./saved-format.js");
const { Functions } = require("./saved-functions.js");
const { Finder, KnownObjects, ModuleNeeded } = require("./saved-known.js");
const { Reader } = require("./saved-reader.js");
const { Writer } = require("./saved-writer.js");
const variables = require("./variables.js");

const { chdir, cwd } = process;
const REASON_CHARS = 300;

/**
 * @typedef {import("./saved-format.js").Index} Index
 * @typedef {<T>(work: () => T) => T} Interruptibly
 */

class SavedVariables {
  #stagingFolder;
  #workFolder;
  #stubs;
  #known;
  #functions;
  /** @type {Map<string, number>} The bytes that each variable took when it was last saved. */
  #sizes = new Map();

  /**
   * @param {string} stagingFolder
   * @param {string} workFolder
   * @param {InstanceType<typeof import("./stubs.js").Stubs>} stubs
   * @param {Map<string, string[]>} sources
   */
  constructor(stagingFolder, workFolder, stubs, sources) {
    this.#stagingFolder = stagingFolder;
    this.#workFolder = workFolder;
    this.#stubs = stubs;
    this.#known = new KnownObjects(stubs);
    this.#functions = new Functions(workFolder, sources);
  }

  /**
   * Returns the variables that were left out, with the reasons.
   * @param {Interruptibly} interruptibly
   */
  save(interruptibly) {
    rmSync(this.#stagingFolder, { recursive: true, force: true });
    mkdirSync(this.#stagingFolder);
    this.#known.update();
    try {
      return interruptibly(() => this.#write());
    } finally {
      this.#functions.disconnect();
    }
  }

  #write() {
    const all = this.#variablesInOrder();
    const writer = new Writer(this.#stagingFolder, this.#known, this.#functions, all);
    /** @type {Record<string, string>} */
    const skipped = Object.create(null);
    const saved = [];
    for (const { name, value, declaration } of all) {
      try {
        if (declaration === "getter") throw new Refusal("a getter of the global object");
        saved.push({ name, declaration, ...writer.add(name, value) });
      } catch (error) {
        if (Object(error).syscall !== undefined) throw error; // such as a full disk
        skipped[name] = whyUnsaved(error);
      }
    }
    this.#sizes = new Map(saved.map(({ name, bytes }) => [name, bytes]));
    const [work, folder] = [this.#workFolder, currentFolder()];
    /** @type {Index} */
    const index = { format: FORMAT, work, folder, variables: saved, needs: writer.needs() };
    writeFileSync(join(this.#stagingFolder, INDEX), JSON.stringify(index));
    return { ...skipped };
  }

  /**
   * A shared object is written by the first variable that holds it. Functions and classes go first,
   * and then the large variables, so that their bytes stay the same however the small ones change.
   */
  #variablesInOrder() {
    /** @param {import("./variables.js").Variable} variable */
    const weight = ({ name, value }) =>
      typeof value === "function" ? Number.MAX_SAFE_INTEGER : (this.#sizes.get(name) ?? 0);
    return variables
      .list()
      .filter(({ name, value }) => this.#stubs.pathOf(value)?.join(".") !== name)
      .sort((first, second) => weight(second) - weight(first));
  }

  /**
   * Returns the variables that could not be restored, with the reasons.
   * @param {string[] | null} only
   * @param {Map<string, unknown>} bindings
   * @param {Interruptibly} interruptibly
   */
  async restore(only, bindings, interruptibly) {
    const index = this.#readIndex();
    /** @param {string} text */
    const relocate = (text) =>
      text.startsWith(index.work) && (text[index.work.length] ?? "/") === "/"
        ? this.#workFolder + text.slice(index.work.length)
        : text;
    const finder = new Finder(this.#workFolder, bindings, relocate);
    const reader = new Reader(this.#stagingFolder, index.needs, finder, this.#functions, relocate);
    const wanted = only && new Set(Object.values(only));
    const waiting = index.variables
      .filter(({ name }) => (wanted?.has(name) ?? true) && variables.find(name) === undefined)
      .reverse();
    /** @type {Record<string, string>} */
    const failed = Object.create(null);
    /** @type {[import("./saved-format.js").SavedVariable, unknown][]} */
    const loaded = [];
    const loadUntilModuleIsNeeded = () => {
      for (let saved; (saved = waiting.at(-1)); waiting.pop()) {
        try {
          loaded.push([saved, reader.read(saved.table, saved.value)]);
        } catch (error) {
          if (error instanceof ModuleNeeded) return error;
          failed[saved.name] =
            error instanceof Refusal ? error.message.slice(0, REASON_CHARS) : DAMAGED;
        }
      }
    };
    for (let needed; (needed = interruptibly(loadUntilModuleIsNeeded));) await finder.load(needed);

    // Only now, since a variable can take the name of a built-in that another one refers to.
    for (const [{ name, declaration, bytes }, value] of loaded) {
      variables.declare(name, value, declaration);
      this.#sizes.set(name, Number(bytes));
    }
    this.#functions.followVariables();
    try {
      if (only === null) chdir(relocate(index.folder));
    } catch {
      // It was outside the working folder, and so was not saved.
    }
    return { ...failed };
  }

  /** @returns {Index} */
  #readIndex() {
    let index;
    try {
      index = JSON.parse(readFileSync(join(this.#stagingFolder, INDEX), "utf8"));
    } catch {
      throw new Error(DAMAGED);
    }
    if (index?.format > FORMAT)
      throw new Error("it was saved by a later release of remote-runtime");
    const isSound =
      typeof index?.work === "string" &&
      Array.isArray(index.variables) &&
      index.variables.every((/** @type {any} */ saved) => typeof saved?.name === "string");
    if (!isSound) throw new Error(DAMAGED);
    return index;
  }
}

/** @param {unknown} error */
function whyUnsaved(error) {
  if (error instanceof Refusal) {
    return `it is or holds ${error.message.slice(0, REASON_CHARS)}, which cannot be saved`;
  }
  return types.isNativeError(error) ? `${error}`.slice(0, REASON_CHARS) : "it could not be read";
}

function currentFolder() {
  try {
    return cwd();
  } catch {
    return "";
  }
}

module.exports = { SavedVariables };
