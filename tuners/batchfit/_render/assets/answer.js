// The top of a report: the answer with its patch and command, or why there is none.
import { download, fill, h } from "./dom.js";

const TOOLS = { torch: "PyTorch", lightning: "Lightning", transformers: "Transformers", keras: "Keras", generate: "generate", pipeline: "pipeline" };
const LONGEST_TILE = 24;

function tiles(facts) {
  const tile = ({ label, value, note }) => h(value.length > LONGEST_TILE ? "div.long" : "div", null, h("dt", null, label), h("dd.value", null, value), note && h("dd.small.muted", null, note));
  return facts.length > 0 && h("dl.tiles", null, facts.map(tile));
}

/** A phone shows the middle only when asked, and the doubts always. */
function sentence([lead, rest, doubts]) {
  const text = h("p.sentence.folded", null, lead, rest && h("span.rest", null, ` ${rest}`), doubts && h("span.doubts", null, ` ${doubts}`));
  const toggle = () => fill(more, text.classList.toggle("folded") ? "Why" : "Less").setAttribute("aria-expanded", !text.classList.contains("folded"));
  const more = h("button.quiet.more", { onclick: toggle, "aria-expanded": "false" }, "Why");
  return h("div.headline", null, text, rest && more);
}

/** `losses` is the chart that backs the answer, if there is one. With it or a patch, the other facts follow them. */
export function answerPanel({ headline_parts: parts, patch, apply, command, snippets, report }, facts, losses) {
  const isCrowded = Boolean(patch || command || losses || report.recommendation.learning);
  const { true: leading = [], false: others = [] } = Object.groupBy(facts, (fact) => fact.leads || !isCrowded);
  const change = h("div.stack.change", null, patch && patchPanel(patch, apply, command), command && commandPanel(command));
  return h(`section.card.stack.answer.${report.recommendation.verdict ?? ""}`, { "aria-label": "Answer" },
    sentence(parts),
    tiles(leading),
    (patch || command || losses) && h("div.columns.evidence", null, change, losses),
    tiles(others),
    !command && snippets.length > 0 && snippetPanel(snippets));
}

export function noAnswerPanel({ headline, report: { error } }) {
  const [cause, ...trace] = headline.split("\n\n");
  // The last paragraph says what to do, unless it is a part of the traceback.
  const nextStep = trace.length > 0 && !trace.at(-1).includes("\n") && trace.pop();
  return h("section.card.stack", { "aria-label": error && "Error" },
    error && h("div", null, h("span.badge.bad", null, error.code)),
    h("p.sentence", null, cause),
    nextStep && h("p.notice", null, nextStep),
    trace.length > 0 && h("pre", { tabindex: 0 }, trace.join("\n\n")));
}

/** `text` is for a source that does not show all that is to be copied. */
async function copyText(source, button, text = source.textContent) {
  try {
    await navigator.clipboard.writeText(text);
    fill(button, "Copied");
  } catch {
    // There is no clipboard on plain HTTP from another machine.
    getSelection().selectAllChildren(source);
    const put = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    source.addEventListener("copy", put);
    fill(button, document.execCommand("copy") ? "Copied" : "Selected");
    source.removeEventListener("copy", put);
  }
}

function patchPanel({ text, lines, notes, is_for_git: isForGit }, apply, command) {
  const shown = h("pre.patch", { tabindex: 0, role: "group", "aria-label": "Patch" }, lines.map(([line, style]) => h(`span.${style}`, null, `${line}\n`)));
  const copy = h("button", { onclick: () => copyText(shown, copy, text), "aria-live": "polite" }, "Copy patch");
  const save = h("button", { onclick: () => download("batchfit.patch", "text/x-diff", text) }, "Download patch");
  return [h("div.stack.patch-panel", null, shown, h("div.row", null, copy, save)),
    notes.map((note) => h("p.small.muted", null, note.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part)))),
    h("p", null, "Apply this patch with ", h("code", null, apply),
      isForGit && [", or in the project's folder with ", h("code", null, "git apply -p1 batchfit.patch")], command ? ". Then run:" : ".")];
}

function commandPanel(command) {
  const line = h("pre", { tabindex: 0, role: "group", "aria-label": "Command" }, command);
  const copy = h("button", { onclick: () => copyText(line, copy), "aria-live": "polite" }, "Copy command");
  return h("div.stack", null, line, h("div.row", null, copy));
}

function snippetPanel(snippets) {
  const code = h("pre", { tabindex: 0, role: "group", "aria-label": "Code", hidden: true });
  const copy = h("button", { onclick: copyCode, "aria-live": "polite" }, "Copy code");
  let chosen = snippets[0];
  const tabs = snippets.map((snippet) =>
    h("button.quiet", { "aria-pressed": "false", onclick: () => show(snippet, code.hidden || snippet !== chosen) }, TOOLS[snippet.target] ?? snippet.target));
  function show(snippet, isShown) {
    [chosen, code.hidden] = [snippet, !isShown];
    fill(code, snippet.code);
    fill(copy, "Copy code");
    tabs.forEach((tab, index) => tab.setAttribute("aria-pressed", isShown && snippets[index] === snippet));
  }
  async function copyCode() {
    show(chosen, true);
    await copyText(code, copy);
  }
  return h("div.stack", null, h("div.row", null, copy, h("span.small.muted", null, " or show it for"), tabs), code);
}
