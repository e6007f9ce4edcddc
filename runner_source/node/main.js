// The Node worker's entry. Everything else is loaded into a realm of its own, with its own
// built-ins, so that nothing a program does to `JSON` or `Array.prototype` can reach it.
"use strict";

const fs = require("fs");
const path = require("path");
const vm = require("vm");

const UNAVAILABLE = "u"; // as in `worker/contract.py`

const [data, control] = process.argv.slice(2).map(Number);
if (parseInt(process.versions.node, 10) < 18) {
  fs.writeSync(
    control,
    `${UNAVAILABLE}TypeScript needs Node 18 or later, and the sandbox has ${process.version}`,
  );
  process.exit(1);
}

const realm = vm.createContext({ process, programGlobals: globalThis });
// The folder is removed before any program runs. What only saving needs is compiled when it does.
const sources = new Map(
  fs
    .readdirSync(__dirname)
    .map((name) => [`./${name}`, fs.readFileSync(path.join(__dirname, name), "utf8")]),
);
/** @type {Map<string, {exports: unknown}>} */
const loaded = new Map();

/**
 * @param {string} name
 * @returns {any}
 */
function load(name) {
  if (!name.startsWith("./")) return require(name);
  let module = loaded.get(name);
  if (module === undefined) {
    loaded.set(name, (module = { exports: undefined }));
    const source = /** @type {string} */ (sources.get(name));
    const options = { filename: `<runner>/${name}`, parsingContext: realm };
    vm.compileFunction(source, ["module", "require"], options)(module, load);
  }
  return module.exports;
}

const { serve } = load("./worker.js");
fs.rmSync(__dirname, { recursive: true });
serve(data, control);
