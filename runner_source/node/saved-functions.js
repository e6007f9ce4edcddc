// Saves a step's functions and classes as their source, where evaluating that again is sound:
//
// - The function closes over nothing but the session's variables. An arrow uses no outer `this`.
// - Evaluating it does nothing but make it. A trial, in a realm that has nothing else, shows that.
// - It has no state that cannot be read, as a static private field is.
//
// Its properties, such as a class's statics, are then saved as any object's are.
"use strict";

const { join } = require("node:path");
const { Script, compileFunction, createContext, runInThisContext } = require("node:vm");
const { compile } = require("./program.js");
const { Refusal } = require("./saved-format.js");
const { Scopes } = require("./saved-scopes.js");
const variables = require("./variables.js");

const { getOwnPropertyDescriptor, getPrototypeOf, ownKeys } = Reflect;
const { toString: sourceOf } = Function.prototype;

const NAME = String.raw`[\p{ID_Continue}$]+`;
const WORDS = new RegExp(NAME, "gu");
const NATIVE = /\{\s*\[native code\]\s*\}$/;
const CLASS = /^class\b(?!\s*\()/;
const FUNCTION = new RegExp(String.raw`^(?:async\s+)?function\b[\s*]*(${NAME})?`, "u");
const CLASS_HEAD = new RegExp(
  String.raw`^(class(?:\s+(?!extends\b)(${NAME}))?)(\s+extends\s+${NAME}(?:\.${NAME})*)?\s*\{`,
  "u",
);
const STATIC_PRIVATE_FIELD = new RegExp(String.raw`\bstatic\s*#${NAME}\s*(?:[=;}]|$)`, "mu");
/** The compiler's own private methods are called only by a constructor. */
const USE_OF_PRIVATE = new RegExp(String.raw`\.\s*#(?!\$runtime)|#${NAME}\s+in\b`, "u");
/** Unless it is the key of a property. */
const THIS_OR_ARGUMENTS = /([{,]\s*(?:this|arguments)\s*:)|\b(?:this|arguments)\b/g;
/** A restored function gets these from the module that it is compiled in. */
const MODULE_VARIABLES = ["require", "__dirname", "__filename"];
/** What a static initialiser or a computed key may use. */
const HARMLESS_GLOBALS = new Set(
  `undefined NaN Infinity Array BigInt Boolean Date Error JSON Map Math Number Object RegExp Set
  String Symbol Float32Array Float64Array Int32Array Uint8Array Uint32Array`.split(/\s+/),
);
const FUNCTION_PROTOTYPES = Object.values(
  runInThisContext(
    "[function () {}, async function () {}, function* () {}, async function* () {}]",
  ),
).map(getPrototypeOf);

/**
 * @typedef {object} Recipe
 * @property {string} source A class that has a parent extends `Object` here, until it is given it.
 * @property {"class" | "expression" | "method"} form
 * @property {boolean} isSloppy
 * @property {string} [variable] It is a declaration, and calls itself through this variable.
 *
 * @typedef {[owner: Function, isStatic: boolean, key: string | symbol, slot: string]} Member
 */

class Functions {
  #workFolder;
  #sources;
  #scopes = new Scopes();
  /** @type {import("node:vm").Context | null} */
  #trialRealm = null;
  /** @type {WeakMap<Function, Recipe | InstanceType<typeof Refusal> | null>} */
  #verdicts = new WeakMap();
  /** @type {WeakMap<Function, Member>} The methods that come with their class's source. */
  #members = new WeakMap();
  /** @type {[name: string, set: (value: unknown) => void][]} For `followVariables`. */
  #followers = [];
  #restoredCount = 0;

  /**
   * @param {string} workFolder
   * @param {Map<string, string[]>} sources
   */
  constructor(workFolder, sources) {
    this.#workFolder = workFolder;
    this.#sources = sources;
  }

  disconnect() {
    this.#scopes.disconnect();
  }

  /** @param {Function} target */
  memberOf(target) {
    return this.#members.get(target);
  }

  /**
   * Returns null if no step defined it. A `Refusal` says why a step's function cannot be saved.
   * @param {Function} target
   */
  verdictOn(target) {
    let verdict = this.#verdicts.get(target);
    if (verdict === undefined) {
      try {
        verdict = this.#examine(target);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        verdict = error;
      }
      this.#verdicts.set(target, verdict);
    }
    return verdict;
  }

  /**
   * @param {Function} target
   * @returns {Recipe | null}
   */
  #examine(target) {
    const text = sourceOf.call(target);
    const scopes = NATIVE.test(text) || !this.#scopes.isAvailable ? [] : this.#scopes.of(target);
    const step = scopes.findIndex(({ object }) => Object.hasOwn(object, "$runtime"));
    if (step < 0) return null;

    const { isSloppy } = scopes[step].object.$runtime;
    /** @type {Recipe} */
    const recipe = { ...formOf(text), isSloppy };
    const ownName = CLASS_HEAD.exec(text)?.[2] ?? FUNCTION.exec(text)?.[1];
    const words = wordsIn(recipe.source.replace(FUNCTION, ""));
    for (const [level, { description, object }] of scopes.entries()) {
      if (description.startsWith("With")) throw new Refusal("a function from a `with` block");
      for (const name of Object.keys(object).filter((name) => words.delete(name))) {
        const isSessionVariable = level === step && variables.isShared(name, object[name]);
        const isItself = name === ownName && object[name] === target;
        if (isSessionVariable && name === ownName && recipe.form === "expression") {
          // Its source does not say whether it is a declaration, or an expression with a name.
          if (!isItself)
            throw new Refusal(`a function that calls itself, and is no longer \`${name}\``);
          recipe.variable = name;
        }
        if (isSessionVariable || isItself || (level > step && MODULE_VARIABLES.includes(name)))
          continue;
        if (name === "$runtime" && !/\$runtime(?!\.meta\b|[\w$])/.test(text)) continue;
        throw new Refusal(`a function that closes over the local variable \`${name}\``);
      }
    }
    if (/(?<![.\w$])eval\s*\(/.test(text) && step > 0) {
      throw new Refusal("an inner function that calls `eval`");
    }
    const trial = this.#tryOut(recipe);
    if (recipe.form === "class") this.#noteMembers(target, trial);
    return recipe;
  }

  /** @param {Recipe} recipe */
  #tryOut({ source, form, isSloppy }) {
    const guard = new Proxy(Object.create(null), {
      has: (_, name) => !HARMLESS_GLOBALS.has(/** @type {string} */ (name)),
      get(_, name) {
        if (typeof name === "symbol") return undefined;
        throw new Refusal(`a definition whose static code or computed key uses \`${name}\``);
      },
    });
    const code = `return function () {${isSloppy ? "" : '"use strict";'} return ${wrap(source, form)}}`;
    const options = { parsingContext: (this.#trialRealm ??= createContext()) };
    try {
      return compileFunction(`with (arguments[0]) ${code}`, [], options)(guard)();
    } catch (error) {
      if (error instanceof Refusal) throw error;
      throw new Refusal("a function or class that cannot be defined again on its own");
    }
  }

  /**
   * @param {Function} target
   * @param {Function} trial
   */
  #noteMembers(target, trial) {
    for (const [[, isStatic, key, slot], declared] of membersOf(trial)) {
      const holder = isStatic ? target : target.prototype;
      const actual = Reflect.get(getOwnPropertyDescriptor(holder, key) ?? {}, slot);
      if (typeof actual === "function" && sourceOf.call(actual) === sourceOf.call(declared)) {
        this.#members.set(actual, [target, isStatic, key, slot]);
      }
    }
  }

  /**
   * @param {Recipe} recipe
   * @returns {Function}
   */
  make(recipe) {
    const { source, form, isSloppy, variable } = recipe;
    const body = variable
      ? `${source}\nreturn [${variable}, ($runtime) => ${variable} = $runtime]`
      : `return [${wrap(source, form)}]`;
    const filename = join(this.#workFolder, `restored-${++this.#restoredCount}.js`);
    this.#sources.set(filename, source.split("\n"));
    try {
      // As a step is compiled, so that it can be saved again.
      const { made, runtime } = compile(
        `function($runtime){${isSloppy ? "" : '"use strict";'}()=>$runtime;${body}}`,
        filename,
      );
      const { 0: result, 1: set } = made({ ...runtime, isSloppy });
      if (variable) this.#followers.push([variable, set]);
      const target = form === "method" ? onlyFunctionIn(result) : result;
      if (form !== "class") this.#verdicts.set(target, recipe);
      return target;
    } catch (error) {
      throw new Refusal(`Node ${process.versions.node} cannot define its code: ${error}`);
    }
  }

  /** Once the variables are in place, has each function that calls itself do so through its own. */
  followVariables() {
    for (const [name, set] of this.#followers.splice(0)) variables.follow(name, set);
  }
}

/**
 * @param {string} source
 * @returns {Pick<Recipe, "source" | "form">}
 */
function formOf(source) {
  if (CLASS.test(source)) {
    const head = CLASS_HEAD.exec(source);
    if (head === null) throw new Refusal("a class whose parent is not given by a name");
    if (STATIC_PRIVATE_FIELD.test(source))
      throw new Refusal("a class with a static #private field");
    const rest = source.slice(head[0].length);
    return { source: head[3] ? `${head[1]} extends Object {${rest}` : source, form: "class" };
  }
  if (FUNCTION.test(source)) return { source, form: "expression" };
  // `new.target` parses only inside a function that has its own `this`. Comments and strings pass.
  if (parses(`(${source.replace(THIS_OR_ARGUMENTS, (_, key) => key ?? "new.target")})`)) {
    return { source, form: "expression" };
  }
  if (!parses(`({${source}})`)) {
    throw new Refusal(
      "a function that uses the `this` or the #private members of what is around it",
    );
  }
  if (/\bsuper\s*[.[]/.test(source)) throw new Refusal("a method that uses `super`");
  return { source, form: "method" };
}

/** @param {string} source */
function parses(source) {
  try {
    return Boolean(new Script(source));
  } catch {
    return false;
  }
}

/**
 * @param {string} source
 * @param {Recipe["form"]} form
 */
function wrap(source, form) {
  return form === "method" ? `({${source}})` : `(${source})`;
}

/**
 * Every name that the source could be using, and more: those in comments and strings too.
 * @param {string} source
 */
function wordsIn(source) {
  const unescaped = source.replace(/\\u(?:([\da-f]{4})|\{([\da-f]{1,5})\})/gi, (_, short, long) =>
    String.fromCodePoint(parseInt(short ?? long, 16)),
  );
  return new Set(unescaped.match(WORDS));
}

/** @param {object} holder */
function onlyFunctionIn(holder) {
  const { value, get, set } = getOwnPropertyDescriptor(holder, ownKeys(holder)[0]) ?? {};
  return value ?? get ?? set;
}

/**
 * Yields the methods, getters and setters of a class that has just been defined.
 * @param {Function} owner
 * @returns {Generator<[Member, Function]>}
 */
function* membersOf(owner) {
  for (const holder of [owner, owner.prototype]) {
    for (const key of ownKeys(holder)) {
      const property = getOwnPropertyDescriptor(holder, key) ?? {};
      for (const slot of property.enumerable ? [] : ["value", "get", "set"]) {
        const member = Reflect.get(property, slot);
        if (typeof member !== "function" || member === owner) continue;
        yield [[owner, holder === owner, key, slot], member];
      }
    }
  }
}

/**
 * Whether a class's instances have members that nothing else can read or set.
 * @param {Recipe} recipe
 */
function hasPrivateMembers({ source, form }) {
  return form === "class" && USE_OF_PRIVATE.test(source);
}

module.exports = { FUNCTION_PROTOTYPES, Functions, hasPrivateMembers, membersOf };
