// Runs a program, or a session's programs, and turns the way that each ended into one message.
"use strict";

const { join } = require("node:path");
const { setImmediate } = require("node:timers");
const { runInThisContext } = require("node:vm");
const { describe } = require("./errors.js");
const leftovers = require("./leftovers.js");
const { Kind, Link, Say } = require("./link.js");
const { keep, start } = require("./program.js");
const { globals, inspect, whenSettled } = require("./realm.js");
const { Stubs } = require("./stubs.js");
const { orderOutput } = require("./output.js");
const values = require("./values.js");

/**
 * @typedef {object} Program The body of a PROGRAM message, as in `protocol/messages.py`.
 * @property {string} code As the user wrote it.
 * @property {string} prelude
 * @property {string} body As it was compiled.
 * @property {string[]} declared
 * @property {boolean} strict
 * @property {boolean} in_session
 * @property {number} input_messages
 * @property {number} message_bytes
 * @property {number} output_bytes
 * @property {import("./stubs.js").Binding[] | null} bindings Null means the previous step's.
 *
 * @typedef {[kind: number, body: Uint8Array[]]} LastMessage
 */

const { defineProperty, getOwnPropertyDescriptor } = Reflect;
const { is } = Object;

/** @type {LastMessage} */
const NO_VALUE = [Kind.RESULT, []];
/** @type {Program} */
const REHEARSAL = {
  code: "",
  prelude: "",
  body: "return $runtime.last([1 + 1])",
  declared: [],
  strict: false,
  in_session: false,
  input_messages: 0,
  message_bytes: 1024,
  output_bytes: 1024,
  bindings: [],
};

class Worker {
  #link;
  #stubs;
  #folder = process.cwd();
  /** @type {Map<string, string[]>} */
  #sources = new Map();
  /** @type {Uint8Array[]} */
  #inputs = [];
  /** @type {{declared: object} | null} */
  #run = null;
  #print;
  #warn;

  /**
   * @param {number} data
   * @param {number} control
   */
  constructor(data, control) {
    this.#link = new Link((kind, callId, body) => {
      if (kind === Kind.INPUTS) this.#inputs.push(body);
      else if (kind === Kind.PROGRAM) this.#begin(values.decodeValue(body));
      else this.#stubs.receive(kind, callId, body);
    });
    this.#stubs = new Stubs(this.#link);
    orderOutput(() => this.#run && this.#link.sync());
    this.#print = process.stdout.write;
    this.#warn = process.stderr.write;
    /** @param {unknown} error */
    const fail = (error) => leftovers.isStale() || this.#finish(() => this.#thrown(error));
    process.on("uncaughtException", fail);
    process.on("unhandledRejection", fail);
    process.on("beforeExit", () => {
      const message = "the program awaits a promise that nothing is left to settle";
      this.#finish(() => failure({ kind: "exception", message, exit_code: 1 }));
    });
    process.on("exit", (status) => this.#finish(() => exited(status), { exiting: true }));
    this.#rehearse(() => this.#link.connect(data, control));
  }

  /**
   * Node compiles its own code, and ours, on first use, which is most of what a short program
   * would take. So a spare runs one that nobody hears.
   * @param {() => void} then
   */
  #rehearse(then) {
    this.#link.pretendToReceive(Kind.PROGRAM, values.encodeValue(REHEARSAL));
    const end = () => {
      this.#run = null;
      this.#sources.clear();
      then();
    };
    setImmediate(() => setImmediate(end)); // The run's own ending takes the first turn.
  }

  /** @param {Program} program */
  #begin(program) {
    const number = this.#sources.size + 1;
    const filename = join(this.#folder, number === 1 ? "program.ts" : `program-${number}.ts`);
    this.#sources.set(filename, program.code.split("\n"));
    if (program.in_session && number === 1) {
      // A program that is amid file work would carry on in the next run, so it has not stopped.
      process.on("SIGINT", () => leftovers.hasFileWork() || this.#finish(() => NO_VALUE));
    }
    process.argv = globals.Array.of(process.execPath, filename);
    // Any inputs before this step's own are from a step that was stopped during its upload.
    const bodies = this.#inputs.splice(this.#inputs.length - program.input_messages);
    const inputs = bodies.flatMap((body) => Object.entries(values.decodeValue(body)));
    for (const [name, value] of inputs) setGlobal(name, value);
    for (const [name, value] of this.#stubs.begin(program)) setGlobal(name, value);
    this.#inputs = [];

    const run = (this.#run = { declared: {} });
    /** @param {() => LastMessage} lastMessage */
    const finish = (lastMessage) => this.#run === run && this.#finish(lastMessage);
    this.#link.expect(false);
    this.#link.say(Say.STARTED);
    try {
      if (program.prelude) {
        runInThisContext(`{${program.prelude}\n}`, { filename: "<runner>/prelude" });
      }
      const begin = () => start(program, filename);
      const { declared, finished, isReturned } = program.in_session
        ? leftovers.track(begin)
        : begin();
      run.declared = declared;
      whenSettled(
        finished,
        (value) =>
          leftovers.afterFileWork(() =>
            finish(() => this.#succeeded(value, program, isReturned())),
          ),
        (error) => finish(() => this.#thrown(error)),
      );
    } catch (error) {
      finish(() => this.#thrown(error));
    }
  }

  /** @param {() => LastMessage} lastMessage */
  #finish(lastMessage, { exiting = false } = {}) {
    const run = this.#run;
    if (run === null) return;
    const [kind, body] = lastMessage();
    this.#run = null;
    this.#stubs.end();
    leftovers.clearTimers();
    keep(run.declared);
    process.exitCode = undefined;
    this.#link.send(kind, body);
    if (!exiting) {
      this.#link.expect(true);
      this.#link.say(Say.DONE);
    }
  }

  /**
   * @param {unknown} value
   * @param {Program} program
   * @param {boolean} isReturned
   * @returns {LastMessage}
   */
  #succeeded(value, { strict, output_bytes: maxBytes }, isReturned) {
    if (this.#stubs.waitingCalls > 0) {
      this.#warn("Warning: the program ended without awaiting some calls to the host.\n");
    }
    if (process.exitCode) return exited(Number(process.exitCode));
    if (value === undefined || value === null) return NO_VALUE;
    try {
      try {
        const options = { name: "result", strict, maxBytes };
        return [Kind.RESULT, values.encodeValue(value, options)];
      } catch (error) {
        if (!(error instanceof values.UnsupportedTypeError) || strict || isReturned) throw error;
      }
      this.#print(`${inspect(value)}\n`);
      return NO_VALUE;
    } catch (error) {
      if (error instanceof values.TooLargeError) return failure({ limit: "output_bytes" });
      if (!(error instanceof values.UncarryableError)) return this.#thrown(error);
      return failure({ kind: "invalid-output", message: error.describe(), exit_code: 0 });
    }
  }

  /** @param {unknown} error */
  #thrown(error) {
    const { message, traceback } = describe(error, this.#sources);
    if (message === "RangeError: Array buffer allocation failed") {
      return failure({ limit: "memory_bytes" });
    }
    return failure({ kind: "exception", message, traceback, exit_code: 1 });
  }
}

/**
 * Most bindings are still in place from the last step, and checking is quicker than defining.
 * @param {string} name
 * @param {unknown} value
 */
function setGlobal(name, value) {
  const current = getOwnPropertyDescriptor(globals, name);
  if (!current?.writable || !is(current.value, value)) {
    defineProperty(globals, name, { value, writable: true, configurable: true });
  }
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

/**
 * @param {number} data
 * @param {number} control
 */
function serve(data, control) {
  return new Worker(data, control);
}

module.exports = { serve };
