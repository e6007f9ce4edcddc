// Describes what a program threw, with its own lines and none of ours or Node's.
"use strict";

const { inspect, types } = require("./realm.js");

const FRAME = /^\s+at .*?(\/[^()]*):(\d+):\d+\)?$/;
const MAX_CAUSES = 5;

/**
 * @param {unknown} thrown
 * @param {Map<string, string[]>} sources The lines of each program, by its file name.
 * @returns {{message: string, traceback: string}}
 */
function describe(thrown, sources) {
  try {
    const parts = [];
    for (let error = thrown; parts.length < MAX_CAUSES; error = error.cause) {
      parts.push(`${summary(error)}\n${isError(error) ? frames(error, sources) : ""}`);
      if (!isError(error) || error.cause === undefined) break;
    }
    return { message: summary(thrown), traceback: parts.join("Caused by: ") };
  } catch {
    const message = "the program threw something that cannot be described";
    return { message, traceback: `${message}\n` };
  }
}

/** @param {unknown} error */
function summary(error) {
  if (!isError(error)) return `Uncaught ${inspect(error)}`;
  const name = error.name === "Error" ? error.constructor?.name || "Error" : error.name;
  return error.message ? `${name}: ${error.message}` : `${name}`;
}

/**
 * @param {Error} error
 * @param {Map<string, string[]>} sources
 */
function frames(error, sources) {
  const lines = `${error.stack}`.split("\n");
  // V8 puts the place of a syntax error first, and in a form of its own.
  if (sources.has(lines[0].replace(/:\d+$/, ""))) lines[0] = `    at ${lines[0]}:1`;
  return lines
    .map((line) => {
      const [, file, number] = (line.length < 1000 && FRAME.exec(line)) || [];
      if (file === undefined || /<runner>|node:/.test(line)) return "";
      const text = sources.get(file)?.[Number(number) - 1]?.trim().slice(0, 200);
      // Removing types, and wrapping the first line, moves columns. Only lines can be trusted.
      const place = line.replace(/:\d+(\)?)$/, "$1");
      return text ? `${place}\n      ${text}\n` : `${line}\n`;
    })
    .join("");
}

/**
 * @param {unknown} value
 * @returns {value is Error}
 */
function isError(value) {
  return types.isNativeError(value) || typeof Object(value).stack === "string";
}

module.exports = { describe };
