// Keeps a program's output whole and in order, and its timers from outliving it.
"use strict";

const timers = require("node:timers");
const { globals } = require("./realm.js");

const { clearImmediate, clearTimeout } = timers;

/**
 * Two pipes have no common order, unless one is empty before the other is written.
 * @param {() => void} waitUntilRead
 */
function orderOutput(waitUntilRead) {
  /** @type {unknown} */
  let latest = null;
  for (const stream of /** @type {any[]} */ ([process.stdout, process.stderr])) {
    stream._handle.setBlocking(true); // or what is queued would be lost when the run ends
    const { write } = stream;
    /** @param {unknown[]} args */
    stream.write = (...args) => {
      if (latest !== null && latest !== stream) waitUntilRead();
      latest = stream;
      return Reflect.apply(write, stream, args);
    };
  }
}

/** Returns a function that clears every timer made since it was last called. */
function trackTimers() {
  /** @type {Set<any>} */
  const live = new Set();
  let pruneAt = 1000;
  for (const name of /** @type {const} */ (["setTimeout", "setInterval", "setImmediate"])) {
    const tracked = new Proxy(timers[name], {
      apply(original, _, args) {
        if (live.size >= pruneAt) {
          for (const timer of live) if (timer._destroyed) live.delete(timer);
          pruneAt = 1000 + 2 * live.size;
        }
        const timer = Reflect.apply(original, undefined, args);
        live.add(timer);
        return timer;
      },
    });
    for (const owner of [globals, timers]) Reflect.set(owner, name, tracked);
  }
  return () => {
    for (const timer of live) ("_onImmediate" in timer ? clearImmediate : clearTimeout)(timer);
    live.clear();
  };
}

module.exports = { orderOutput, trackTimers };
