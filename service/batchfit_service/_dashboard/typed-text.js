// Reads what is typed or pasted into the forms.
import { FieldError } from "./form.js";

const WORDS = { True: "true", False: "false", None: "null" };
const EXAMPLES = { "model.settings": "batch_size=conf.yaml:fit.size" };
const QUOTED = /"(?:[^"\\]|\\.)*"|'[^']*'/;

/** By most of its lines, so that one slip does not change the format. JSON is read as YAML. */
export function formatOf(text) {
  const count = (pattern) => text.match(pattern)?.length ?? 0;
  const isToml = !text.trimStart().startsWith("{") && count(/^[ \t]*(\[+[\w.]+\]+\s*$|[\w."-]+[ \t]*=)/gm) > count(/^[ \t-]*[\w."-]+[ \t]*:/gm);
  return isToml ? "toml" : "yaml";
}

/** A JSON or Python literal; anything else is text. */
function valueOf(text) {
  const tokens = new RegExp(`${QUOTED.source}|\\b(?:True|False|None)\\b|[()]|(?<![\\d\\w])\\.(?=\\d)`, "g");
  const asJson = (token) => WORDS[token] ?? { "(": "[", ")": "]", ".": "0." }[token] ?? (token[0] === "'" ? JSON.stringify(token.slice(1, -1)) : token);
  try {
    return JSON.parse(text.replace(tokens, asJson));
  } catch {
    return /^[[({"']/.test(text) ? undefined : text;
  }
}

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
