// A program's three streams.
"use strict";

const { closeSync, createReadStream, openSync, rmSync, writeFileSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");

/**
 * Has it read as a file that was redirected there would. Null leaves it empty.
 * @param {Uint8Array | null} data
 * @param {string} folder
 */
function replaceStdin(data, folder) {
  const path = `${folder}/.stdin`;
  if (data !== null) writeFileSync(path, data);
  try {
    closeSync(0);
  } catch {
    // An earlier step has closed it.
  }
  const fd = openSync(data === null ? "/dev/null" : path, "r"); // the lowest that is free
  rmSync(path, { force: true });
  /** @type {unknown} */
  let stream;
  const get = () => (stream ??= createReadStream("", { fd, autoClose: false }));
  Reflect.defineProperty(process, "stdin", { get, enumerable: true, configurable: true });
  syncBuiltinESMExports();
}

/**
 * Keeps its output whole and in order. Two pipes have no common order, unless one is empty
 * before the other is written.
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

module.exports = { orderOutput, replaceStdin };
