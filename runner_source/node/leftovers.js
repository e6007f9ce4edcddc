// Deals with the work that a program leaves going when it ends. Brief file work is waited for, and
// timers are cleared, so that they do not fire in a later run.
"use strict";

const { AsyncLocalStorage, createHook } = require("node:async_hooks");
const { clearImmediate, clearTimeout, setImmediate } = require("node:timers");

const { getActiveResourcesInfo } = /** @type {any} */ (process);
const FILE_WORK = /^(FSReq|CloseReq|FileHandleCloseReq)/;
const FILE_WORK_MILLISECONDS = 1000;

/** @type {AsyncLocalStorage<object>} Has the token of the run that set the current code going. */
const origin = new AsyncLocalStorage();
/** @type {object | null} The latest run's token. */
let current = null;
/** @type {Set<any> | null} */
let timers = null;
let sparesEarlierWork = false;

/**
 * Starts a session's run, so that all that it sets going can be told from a later run's.
 * @template T
 * @param {() => T} start
 * @param {boolean} isBackground What earlier runs set going is then left alone.
 */
function track(start, isBackground) {
  sparesEarlierWork = isBackground;
  if (timers === null) {
    /** @type {Set<any>} */
    const live = (timers = new Set());
    let pruneAt = 1000;
    createHook({
      init(_id, type, _trigger, timer) {
        if (type !== "Timeout" && type !== "Immediate") return;
        if (sparesEarlierWork && isStale()) return;
        if (live.size >= pruneAt) {
          for (const old of live) if (old._destroyed) live.delete(old);
          pruneAt = 1000 + 2 * live.size;
        }
        live.add(timer);
      },
    }).enable();
  }
  timers.clear();
  return origin.run((current = {}), start);
}

/** Whether the code now running was set going by a run that has ended. */
function isStale() {
  return (origin.getStore() ?? current) !== current;
}

/** Timers that keep nothing alive, such as an idle socket's, belong to objects that live on. */
function clearTimers() {
  for (const timer of timers ?? []) {
    if (timer.hasRef()) ("_onImmediate" in timer ? clearImmediate : clearTimeout)(timer);
  }
  timers?.clear();
}

function hasFileWork() {
  return Object.values(getActiveResourcesInfo()).some((name) => FILE_WORK.test(name));
}

/**
 * Lets writes that were not awaited reach their files. It always takes a turn of the event loop,
 * so that an unhandled rejection is reported first.
 * @param {() => void} then
 */
function afterFileWork(then, deadline = Date.now() + FILE_WORK_MILLISECONDS) {
  setImmediate(() => {
    if (hasFileWork() && Date.now() < deadline) afterFileWork(then, deadline);
    else then();
  });
}

module.exports = { afterFileWork, clearTimers, hasFileWork, isStale, track };
