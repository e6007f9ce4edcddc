// Runs the commands that the host sends between a session's steps: `save`, `restore` and `report`.
//
// A command comes as a program with its `chore` field set. Unlike a step, it leaves `_`, the step
// numbers, stdin and pending work as they are. This module, and those whose names start with
// `saved-`, are compiled only when the first command comes.
"use strict";

const { dirname, join } = require("node:path");
const { Script, createContext } = require("node:vm");
const { failure } = require("./last-message.js");
const leftovers = require("./leftovers.js");
const { Kind, Control } = require("./link.js");
const { SavedVariables } = require("./saved-variables.js");
const { encodeValue } = require("./values.js");
const variables = require("./variables.js");

/** As in `worker/contract.py`. */
const STAGING_FOLDER = ".saved-typescript";
const CALL_WORK = new Script("work()");
const workContext = createContext();

/** @typedef {import("./worker.js").Program} Program */

class StateCommands {
  #link;
  #stubs;
  #pending;
  #saved;
  /** @type {Program | null} */
  #current = null;

  /**
   * @param {InstanceType<typeof import("./link.js").Link>} link
   * @param {InstanceType<typeof import("./stubs.js").Stubs>} stubs
   * @param {InstanceType<typeof import("./pending.js").PendingWork>} pending
   * @param {string} workFolder
   * @param {Map<string, string[]>} sources The lines that tracebacks show, by file name.
   */
  constructor(link, stubs, pending, workFolder, sources) {
    this.#link = link;
    this.#stubs = stubs;
    this.#pending = pending;
    const stagingFolder = join(dirname(workFolder), STAGING_FOLDER);
    this.#saved = new SavedVariables(stagingFolder, workFolder, stubs, sources);
  }

  /**
   * @param {Program} program
   * @param {[string, unknown][]} inputs
   */
  begin(program, inputs) {
    this.#current = program;
    this.#link.say(Control.STARTED);
    this.#carryOut(program, inputs).then(
      (value) => this.#finish(program, [Kind.RESULT, encodeValue(value)]),
      (error) =>
        this.#finish(program, failure({ kind: "exception", message: `${error?.message}` })),
    );
  }

  /** Gives up a command that is waiting for a module. Returns false if there is none. */
  stop() {
    if (this.#current === null) return false;
    this.#finish(this.#current, failure({ kind: "exception", message: "it was interrupted" }));
    return true;
  }

  /**
   * @param {Program} program
   * @param {[string, unknown][]} inputs
   */
  async #carryOut(program, inputs) {
    if (program.chore === "report") return this.#pending.exists();
    /** @type {import("./saved-variables.js").Interruptibly} */
    const interruptibly = (work) => {
      if (this.#current !== program) throw new Error("it was interrupted");
      return untilInterrupted(work);
    };
    if (program.chore === "save") return this.#saved.save(interruptibly);

    const bindings = this.#stubs.begin(program);
    this.#stubs.end(); // A module that is loaded again must not repeat a call to the host.
    for (const [name, value] of bindings) variables.setGlobal(name, value);
    const restore = () => this.#saved.restore(program.only, bindings, interruptibly);
    const failed = await leftovers.track(restore, program.is_background);
    for (const [name, value] of inputs) {
      if (variables.find(name) === undefined) variables.declare(name, value, "input");
    }
    return failed;
  }

  /**
   * @param {Program} program
   * @param {import("./last-message.js").LastMessage} message
   */
  #finish(program, [kind, body]) {
    if (this.#current !== program) return;
    this.#current = null;
    if (program.chore === "restore" && !program.is_background) leftovers.clearTimers();
    this.#link.send(kind, body);
    this.#link.say(Control.DONE);
  }
}

/**
 * SIGINT makes this throw, with none of the work's `finally` blocks run. Yielding to the event loop
 * would be gentler, but a timer could then change the variables halfway through their saving.
 * @template T
 * @param {() => T} work
 * @returns {T}
 */
function untilInterrupted(work) {
  workContext.work = work;
  try {
    return CALL_WORK.runInContext(workContext, { breakOnSigint: true, displayErrors: false });
  } finally {
    workContext.work = undefined;
  }
}

module.exports = { StateCommands };
