// Runs a program, or a session's programs, and does what their mode asks for once they are over.
"use strict";

const { mkdirSync, statSync } = require("node:fs");
const { dirname, join } = require("node:path");
const { clearTimeout, setImmediate, setTimeout } = require("node:timers");
const { runInThisContext } = require("node:vm");
const { LastMessageBuilder, NO_VALUE, exited, failure } = require("./last-message.js");
const { Display } = require("./display.js");
const { describe } = require("./errors.js");
const leftovers = require("./leftovers.js");
const { Kind, Link, Control } = require("./link.js");
const { PendingWork } = require("./pending.js");
const { start } = require("./program.js");
const { encodeText, globals, whenSettled } = require("./realm.js");
const { orderOutput, replaceStdin } = require("./streams.js");
const { Stubs } = require("./stubs.js");
const values = require("./values.js");
const variables = require("./variables.js");

/**
 * @typedef {object} Program The body of a PROGRAM message, as in `protocol/messages.py`.
 * @property {string} code As the user wrote it.
 * @property {string} prelude
 * @property {string} body As it was compiled.
 * @property {string[]} declared
 * @property {boolean} is_sloppy
 * @property {"function" | "notebook" | "script"} mode
 * @property {Uint8Array | null} stdin
 * @property {string[]} args
 * @property {boolean} is_background
 * @property {boolean} strict
 * @property {boolean} in_session
 * @property {number} input_messages
 * @property {number} message_bytes
 * @property {number} output_bytes
 * @property {number} wall_seconds
 * @property {number} linger_seconds
 * @property {import("./stubs.js").Binding[] | null} bindings Null means the previous step's.
 * @property {"save" | "restore" | "report" | null} chore
 * @property {string[] | null} only
 *
 * @typedef {object} Run
 * @property {Program} program
 * @property {number} deadline When its wall time ends, by `uptime`.
 * @property {object} locals
 * @property {boolean} isOver Its own code has ended, and only pending work can be left.
 * @property {NodeJS.Timeout} [lingering] Goes off when that work has had its time.
 *
 * @typedef {import("./last-message.js").LastMessage} LastMessage
 */

const { chdir, exit, nextTick, uptime } = process;

/** Lingering stops this long before the wall limit. */
const ENDING_SECONDS = 0.25;
const LONGEST_TIMER_MILLISECONDS = 2 ** 31 - 1;
/** As in `protocol/messages.py`. */
const DEFAULTS = {
  mode: "function",
  stdin: null,
  wall_seconds: 0,
  linger_seconds: 0,
  args: [],
  is_background: false,
  is_sloppy: false,
  chore: null,
  only: null,
};
const WARM_UP_PROGRAM = {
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
  #lastMessages;
  #pending = new PendingWork();
  #workFolder = process.cwd();
  /** @type {Uint8Array[]} */
  #inputs = [];
  /** @type {Run | null} */
  #run = null;
  /** @type {InstanceType<typeof import("./state-commands.js").StateCommands> | null} */
  #stateCommands = null;
  #steps = 0;
  #handlesInterrupts = false;
  #hadStdin = false;
  #isBackground = false;
  #writeToStderr;

  /**
   * @param {number} data
   * @param {number} control
   */
  constructor(data, control) {
    this.#link = new Link((kind, callId, body) => {
      if (kind === Kind.INPUTS) this.#inputs.push(body);
      else if (kind === Kind.PROGRAM) this.#begin({ ...DEFAULTS, ...values.decodeValue(body) });
      else this.#stubs.receive(kind, callId, body);
    });
    this.#stubs = new Stubs(this.#link);
    orderOutput(() => this.#run && this.#link.sync());
    const display = new Display(this.#link);
    this.#lastMessages = new LastMessageBuilder(this.#link, display);
    this.#writeToStderr = process.stderr.write;
    /** @param {unknown[]} shown */
    const show = (...shown) => {
      if (this.#run !== null) display.show(shown);
      else globals.console.log(...shown);
    };
    variables.provide(() => variables.setGlobal("display", show));
    process.on("uncaughtException", (error) => this.#onUncaught(error, "uncaughtException"));
    process.on("unhandledRejection", (error) => this.#onUncaught(error, "unhandledRejection"));
    // After the program's own listeners have had their turn.
    process.on("beforeExit", () => nextTick(() => this.#onNothingLeft()));
    process.on("exit", (status) => {
      if (!this.#endsByExiting) this.#finish(() => exited(status), { exiting: true });
    });
    this.#warmUp(() => this.#link.connect(data, control));
  }

  /** A script that has its process to itself ends as it would outside, and its status says how. */
  get #endsByExiting() {
    return this.#run?.program.mode === "script" && !this.#run.program.in_session;
  }

  /**
   * Node compiles its own code, and ours, on first use, which is most of what a short program
   * would take. So a spare first runs a small one, before it is connected to the host.
   * @param {() => void} then
   */
  #warmUp(then) {
    this.#link.pretendToReceive(Kind.PROGRAM, values.encodeValue(WARM_UP_PROGRAM));
    const end = () => {
      this.#run = null;
      this.#steps = 0;
      this.#lastMessages.sources.clear();
      then();
    };
    setImmediate(() => setImmediate(end)); // The run's own ending takes the first turn.
  }

  /** @param {Program} program */
  #begin(program) {
    if (program.in_session && !this.#handlesInterrupts) {
      this.#handlesInterrupts = true;
      // A program that is amid file work would carry on in the next run, so it has not stopped.
      process.on(
        "SIGINT",
        () => this.#stateCommands?.stop() || leftovers.hasFileWork() || this.#stop(),
      );
    }
    if (program.chore !== null) return this.#runStateCommand(program);
    const { sources } = this.#lastMessages;
    const number = ++this.#steps;
    const filename = join(this.#workFolder, number === 1 ? "program.ts" : `program-${number}.ts`);
    sources.set(filename, program.code.split("\n"));
    if (number > 1) this.#leaveRemovedFolder();
    this.#prepareGlobals(program, filename);

    /** @type {Run} */
    const run = { program, deadline: uptime() + program.wall_seconds, locals: {}, isOver: false };
    this.#run = run;
    this.#isBackground = program.is_background;
    this.#link.expect(false);
    this.#pending.beginStep();
    this.#link.say(Control.STARTED);
    /** @param {unknown} error */
    const onError = (error) => this.#run === run && this.#onThrown(run, error);
    try {
      if (program.prelude) {
        const options = { filename: "<runner>/prelude" };
        const runPrelude = () => runInThisContext(`{${program.prelude}\n}`, options);
        if (program.in_session) variables.provide(runPrelude);
        else runPrelude();
      }
      const begin = () => start(program, filename);
      const { locals, finished, isReturned } = program.in_session
        ? leftovers.track(begin, program.is_background)
        : begin();
      run.locals = locals;
      /** @param {unknown} value */
      const onValue = (value) =>
        leftovers.afterFileWork(
          () => this.#run === run && this.#onCodeEnded(run, value, isReturned()),
        );
      whenSettled(finished, onValue, onError);
    } catch (error) {
      onError(error);
    }
  }

  /** @param {Program} program */
  #runStateCommand(program) {
    const { StateCommands } = require("./state-commands.js");
    const { sources } = this.#lastMessages;
    this.#stateCommands ??= new StateCommands(
      this.#link,
      this.#stubs,
      this.#pending,
      this.#workFolder,
      sources,
    );
    this.#stateCommands.begin(program, this.#takeInputs(program));
  }

  /** Nothing can be done in a folder that a step has removed, even if it is made again. */
  #leaveRemovedFolder() {
    try {
      if (statSync(".").nlink > 0) return;
      mkdirSync(this.#workFolder, { recursive: true });
      chdir(this.#workFolder);
    } catch {
      // The program will meet the same error, and can say what it was doing.
    }
  }

  /**
   * Gives the program its arguments, stdin, inputs and bindings.
   * @param {Program} program
   * @param {string} filename
   */
  #prepareGlobals(program, filename) {
    process.argv = globals.Array.of(process.execPath, filename, ...Object.values(program.args));
    if (this.#hadStdin || program.stdin !== null)
      replaceStdin(program.stdin, dirname(this.#workFolder));
    this.#hadStdin = program.stdin !== null;
    for (const [name, value] of this.#takeInputs(program)) variables.declare(name, value, "input");
    for (const [name, value] of this.#stubs.begin(program)) variables.setGlobal(name, value);
  }

  /**
   * Any inputs before the program's own are from a step that was stopped during its upload.
   * @param {Program} program
   */
  #takeInputs(program) {
    const bodies = this.#inputs.splice(this.#inputs.length - program.input_messages);
    this.#inputs = [];
    return bodies.flatMap((body) => Object.entries(values.decodeValue(body)));
  }

  /**
   * The program's own code has ended. The run ends now, or once its pending work has had its time.
   * @param {Run} run
   * @param {unknown} value
   * @param {boolean} isReturned
   */
  #onCodeEnded(run, value, isReturned) {
    const { program } = run;
    const message = this.#lastMessages.ofValue(value, program, isReturned);
    if (program.in_session && program.mode !== "script") variables.keepAsLastValue(value);
    run.isOver = true;
    if (message !== NO_VALUE || (program.is_background && program.mode !== "script")) {
      this.#finish(() => (process.exitCode ? byExitCode() : message));
      return;
    }
    if (program.in_session) this.#pending.setEarlierAside();
    if (program.mode !== "script") this.#linger(run);
  }

  /**
   * Waits for pending work, for `linger_seconds` at most.
   * @param {Run} run
   */
  #linger(run) {
    const leftSeconds = run.deadline - ENDING_SECONDS - uptime();
    const seconds = Math.max(0, Math.min(run.program.linger_seconds, leftSeconds));
    const work = this.#pending.describe(this.#stubs.waitingCalls);
    if (work) this.#link.send(Kind.LINGERING, [encodeText(work)]);
    const when = `the run ended, after up to ${+seconds.toPrecision(3)} s (linger_seconds)`;
    const giveUp = () => this.#finish(byExitCode, { when });
    if (seconds === 0) return giveUp();
    run.lingering = setTimeout(giveUp, Math.min(1000 * seconds, LONGEST_TIMER_MILLISECONDS));
    run.lingering.unref();
  }

  /** Node's event loop has run dry. */
  #onNothingLeft() {
    if (!this.#run?.isOver) {
      const message = "the program awaits a promise that nothing is left to settle";
      this.#finish(() => failure({ kind: "exception", message, exit_code: 1 }));
    } else if (!this.#endsByExiting) {
      this.#finish(byExitCode, { when: null });
    }
  }

  /**
   * The program's own code has thrown. A script with a listener for that carries on.
   * @param {Run} run
   * @param {unknown} error
   */
  #onThrown(run, error) {
    if (!this.#isHandled("uncaughtException")) return this.#fail(error);
    this.#onCodeEnded(run, undefined, false);
    process.emit("uncaughtException", /** @type {Error} */ (error));
  }

  /**
   * @param {unknown} error
   * @param {"uncaughtException" | "unhandledRejection"} event
   */
  #onUncaught(error, event) {
    if (this.#isBackground && (this.#run === null || leftovers.isStale())) {
      this.#writeToStderr(describe(error, this.#lastMessages.sources).traceback);
    }
    if (leftovers.isStale() || this.#isHandled(event)) return;
    if (!this.#isHandled("uncaughtException")) return this.#fail(error);
    process.emit("uncaughtException", /** @type {Error} */ (error));
  }

  /**
   * Whether a script has a listener of its own for it, besides ours.
   * @param {string} event
   */
  #isHandled(event) {
    return this.#run?.program.mode === "script" && process.listenerCount(event) > 1;
  }

  #stop() {
    if (this.#run === null) return;
    if (this.#isBackground) leftovers.clearTimers();
    this.#finish(() => NO_VALUE);
  }

  /** @param {unknown} error */
  #fail(error) {
    const exiting = this.#endsByExiting;
    this.#finish(() => this.#lastMessages.ofError(error), { exiting });
    if (exiting) exit(1);
  }

  /**
   * @param {() => LastMessage} lastMessage
   * @param {{exiting?: boolean, when?: string | null}} options `when` completes the note "This
   *   work was unfinished when...". It is null if no work can be pending.
   */
  #finish(lastMessage, { exiting = false, when = "the program ended" } = {}) {
    const run = this.#run;
    if (run === null) return;
    const [kind, body] = lastMessage();
    if (when !== null && !this.#isBackground) this.#notePendingWork(run, when);
    this.#run = null;
    this.#stubs.end();
    clearTimeout(run.lingering);
    if (!this.#isBackground) leftovers.clearTimers();
    this.#pending.endStep();
    variables.end(run.locals);
    process.exitCode = undefined;
    this.#link.send(kind, body);
    if (!exiting) {
      this.#link.expect(true);
      this.#link.say(Control.DONE);
    }
  }

  /**
   * @param {Run} run
   * @param {string} when
   */
  #notePendingWork(run, when) {
    const { waitingCalls } = this.#stubs;
    const work = this.#pending.describe(waitingCalls);
    const outcome = run.program.in_session
      ? "I/O is paused until the next run, and the rest was cut off"
      : "It was cut off; await it, or clear it";
    if (work) this.#link.note(`This work was unfinished when ${when}: ${work}. ${outcome}.`);
    if (waitingCalls > 0 && run.isOver) {
      this.#writeToStderr("Warning: the program ended without awaiting some calls to the host.\n");
    }
  }
}

function byExitCode() {
  return exited(Number(process.exitCode ?? 0));
}

/**
 * @param {number} data
 * @param {number} control
 */
function serve(data, control) {
  return new Worker(data, control);
}

module.exports = { serve };
