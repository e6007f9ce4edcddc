// Reads a list of jobs on standard input, runs each, and prints a list of outcomes.
// A job has `body`, from this project's compiler, or `source`, for the official one.
const fs = require("node:fs");
const util = require("node:util");

const $runtime = {
  meta: { url: "file:///program.ts" },
  last: (value) => value,
  lone: (declared) => declared(),
  settle: (value) =>
    typeof value === "function" && !/^class\b/.test(String(value)) ? value() : value,
  async load(specifier, names, attributes) {
    if (specifier === "echo") return { default: { names, attributes } };
    const namespace = await import(fresh(specifier));
    const missing = names.find((name) => !(name in namespace));
    if (missing) throw new SyntaxError(`no export named ${missing}`);
    return namespace;
  },
};

// Modules are cached by address, and every program must see their effects.
let count = 0;
const fresh = (specifier) =>
  specifier.startsWith("data:") ? `${specifier}//${count++}` : specifier;

function ours(body) {
  const text = `(async function ($runtime) {"use strict";${body}\n})`;
  return (0, eval)(`${text}\n//# sourceURL=program.ts`)($runtime);
}

async function official(source, options) {
  const ts = require("typescript");
  const { outputText, diagnostics } = ts.transpileModule(source, {
    compilerOptions: { target: "es2022", module: "esnext", ...options },
    reportDiagnostics: true,
  });
  if (diagnostics.length) throw new Error(`tsc: ${diagnostics[0].messageText}`);
  await import(`data:text/javascript,${encodeURIComponent(outputText)}//${count++}`);
}

async function run({ body, source, options }) {
  const logs = [];
  globalThis.log = (...values) => void logs.push(util.inspect(values, { depth: null }));
  try {
    return { logs, value: await (body === undefined ? official(source, options) : ours(body)) };
  } catch (error) {
    return { logs, error: String(error), line: Number(/program\.ts:(\d+)/.exec(error.stack)?.[1]) };
  }
}

(async () => {
  globalThis.require = require;
  const outcomes = [];
  for (const job of JSON.parse(fs.readFileSync(0, "utf8"))) outcomes.push(await run(job));
  console.log(JSON.stringify(outcomes));
})();
