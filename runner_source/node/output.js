// Keeps a program's output whole and in order.
"use strict";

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

module.exports = { orderOutput };
