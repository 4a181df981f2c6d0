// Reads what is typed or pasted into the forms.
import { FieldError } from "./form.js";

const WORDS = { True: "true", False: "false", None: "null" };
const EXAMPLES = { "model.settings": "batch_size=conf.yaml:fit.size" };
const QUOTED = /"(?:[^"\\]|\\.)*"|'[^']*'/;
const NUMBER = /[-+]?(?:\d+(?:_\d+)*(?:\.(?:\d+(?:_\d+)*)?)?|\.\d+(?:_\d+)*)(?:[eE][-+]?\d+)?/;

/** By most of its lines, so that one slip does not change the format. JSON is read as YAML. */
export function formatOf(text) {
  const count = (pattern) => text.match(pattern)?.length ?? 0;
  const isToml = !text.trimStart().startsWith("{") && count(/^[ \t]*(\[+[\w.]+\]+\s*$|[\w."-]+[ \t]*=)/gm) > count(/^[ \t-]*[\w."-]+[ \t]*:/gm);
  return isToml ? "toml" : "yaml";
}

/** A value as JSON text. JavaScript's own numbers would turn 1.0 into 1, and round long integers. */
class Written {
  constructor(json) {
    this.json = json;
  }
}

/** As `JSON.stringify`, with each argument as it was written. */
export function asJson(value) {
  if (value instanceof Written) return value.json;
  if (value?.constructor !== Object) return JSON.stringify(value);
  return `{${Object.entries(value).map(([key, item]) => `${JSON.stringify(key)}:${asJson(item)}`)}}`;
}

/** From Python's spelling: `1_000`, `1.`, `.5` and `+1`. */
const jsonNumber = (text) => text.replace(/_|^\+/g, "").replace(/(?<!\d)\./, "0.").replace(/\.(?!\d)/, ".0");

/** A JSON or Python literal; anything else is text. */
function valueOf(text) {
  const tokens = new RegExp(`${QUOTED.source}|\\b(?:True|False|None)\\b|,\\s*(?=[)\\]}])|[()]|${NUMBER.source}`, "g");
  const asToken = (token) => WORDS[token] ?? { "(": "[", ")": "]", ",": "", '"': token }[token[0]] ?? (token[0] === "'" ? JSON.stringify(token.slice(1, -1)) : jsonNumber(token));
  const json = text.replace(tokens, asToken);
  try {
    JSON.parse(json);
    return new Written(json);
  } catch {
    return /^[[({"']/.test(text) ? undefined : text;
  }
}

/** A script may be named without `script:`, as on the command line. */
export const sourceOf = (text) => (/^[^:]+\.(py|ipynb)$/.test(text) ? `script:${text}` : text);

/** `width=128, act="relu"`, or the same with colons and in braces. */
export function argumentsOf(key, text) {
  const parts = [""];
  let depth = 0;
  for (const [token] of text.replace(/^\{(.*)\}$/, "$1").matchAll(new RegExp(`${QUOTED.source}|.`, "g"))) {
    depth += "[({".includes(token) - "])}".includes(token);
    if (token === "," && !depth) parts.push("");
    else parts[parts.length - 1] += token;
  }
  return Object.fromEntries(parts.filter((part) => part.trim()).map((part) => {
    const [, name, written] = part.match(/^\s*["']?(\w+)["']?\s*[=:]\s*(\S.*?)\s*$/) ?? [];
    const value = name && !/^\S+\s+\w+=/.test(written.replace(new RegExp(QUOTED, "g"), "_")) ? valueOf(written) : undefined;
    if (value === undefined) throw new FieldError(key, `${part.trim()} cannot be read; write name=value, with commas between, as in ${EXAMPLES[key] ?? "width=128, sizes=[1, 2]"}`);
    return [name, value];
  }));
}
