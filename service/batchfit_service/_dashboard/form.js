// Forms that start a job: their fields, their errors, and the draft that outlives the page.
import { fill, h } from "./dom.js";
import { draftOf } from "./drafts.js";
import { refusal, whileBusy } from "./states.js";

/** A mistake that is found before anything is sent. */
export class FieldError extends Error {
  constructor(key, message) {
    super(message);
    this.problem = { errors: [{ key, message }] };
  }
}

/** Each control's `name` is its descriptor key, which is how an error finds its field. */
export function field(key, label, { hint, ...attributes }, tag = "input", ...children) {
  const control = h(tag, { id: key, name: key, "aria-describedby": `${key}-error`, autocomplete: "off", spellcheck: "false", ...attributes }, children);
  return h("div.field", { "data-key": key }, h("label", { for: key }, label), tag === "textarea" ? numbered(control) : control,
    hint && h("p.small.muted", null, hint), h("p.field-error", { id: `${key}-error` }));
}

export const select = (key, label, options) => field(key, label, {}, "select", Object.entries(options).map(([value, text]) => h("option", { value }, text)));
export const chip = (name, value, checked, ...text) => h("label.chip", null, h("input", { type: "checkbox", name, value, checked }), text);
export const group = (key, legend, chips) => h("fieldset.field", { "data-key": key }, h("legend", null, legend), chips, h("p.field-error"));

/** Errors name lines, so the box shows their numbers. */
function numbered(box) {
  const numbers = h("div.line-numbers", { "aria-hidden": "true" }, "1");
  const follow = () => (numbers.scrollTop = box.scrollTop);
  box.wrap = "off";
  box.addEventListener("scroll", follow);
  box.addEventListener("input", () => fill(numbers, box.value.split("\n").map((_, index) => index + 1).join("\n")) && follow());
  return h("div.numbered", null, numbers, box);
}

function showErrors(form, error) {
  const fields = [...form.querySelectorAll("[data-key]:not([hidden])")];
  const general = form.querySelector("[role=alert]");
  if (!error.problem?.errors?.length) return fill(general, refusal(error));
  for (const { key, message } of error.problem.errors) {
    const isAbout = ({ dataset }) => key && (`${key}.`.startsWith(`${dataset.key}.`) || dataset.key.startsWith(`${key}.`));
    const own = fields.find(({ dataset }) => dataset.key === key) ?? fields.find(isAbout);
    const place = own ?? fields.find(({ dataset }) => dataset.key === "descriptor");
    (place?.querySelector(".field-error") ?? general).append(`${own || !key ? "" : `${key}: `}${message}\n`);
    place?.querySelector("input, select, textarea")?.setAttribute("aria-invalid", "true");
  }
  form.querySelector("[aria-invalid]")?.focus();
}

/** A disabled control is not sent. */
function showWhatApplies(form, applying) {
  for (const [key, applies] of Object.entries(applying)) {
    const place = form.querySelector(`[data-key="${key}"]`);
    place.hidden = !applies;
    place.querySelectorAll("[name]").forEach((control) => (control.disabled = !applies));
  }
}

/** What is typed is kept under `name` until a job is made of it. `form.draft(key)` gives a key's values, and `send` gets
 * the entries that apply. `applying(elements)` says which of the fields that depend on others are offered. */
export function formOf(name, { send, initial = [], applying = () => ({}) }, ...content) {
  const [draft, button] = [draftOf(name, initial), h("button.primary", null, "Start tuning")];
  const startOver = h("button.quiet", { type: "button", onclick: clearOrUndo }, "Start over");
  const form = h("form.stack", { novalidate: true, onsubmit }, content, h("p.field-error", { role: "alert" }), h("div.row", null, button, startOver));
  form.draft = (key) => draft.entries().filter(([own]) => own === key).map(([, value]) => value);
  let cleared = null;

  /** With the draft's own for fields that are hidden, or whose choices are not drawn yet. */
  function entries() {
    const absent = draft.entries().filter(([key]) => !form.querySelector(`[name="${key}"]:enabled`));
    return [...absent, ...new FormData(form)];
  }
  function offerUndo(of) {
    cleared = of;
    fill(startOver, of ? "Undo starting over" : "Start over");
  }
  function save(event) {
    if (event.detail === "restored") return;
    draft.set(entries());
    offerUndo(null);
  }
  function clearOrUndo() {
    const before = entries();
    if (cleared) draft.set(cleared);
    else draft.clear();
    offerUndo(cleared ? null : before);
    restore();
  }
  function restore() {
    clearErrors();
    for (const control of [...form.elements].filter((element) => element.name)) {
      const values = form.draft(control.name);
      if (control.type === "checkbox") control.checked = values.includes(control.value);
      else control.value = values[0] ?? control.options?.[0].value ?? "";
      control.dispatchEvent(new CustomEvent("input", { bubbles: true, detail: "restored" }));
    }
  }
  function clearErrors() {
    form.querySelectorAll(".field-error").forEach((place) => fill(place));
    form.querySelectorAll("[aria-invalid]").forEach((control) => control.removeAttribute("aria-invalid"));
  }
  async function onsubmit(event) {
    event.preventDefault();
    clearErrors();
    try {
      await whileBusy(button, async () => {
        await send(entries().filter(([key]) => form.querySelector(`[data-key="${key}"]:not([hidden])`)));
        draft.clear();
      });
    } catch (error) {
      showErrors(form, error);
    }
  }
  form.addEventListener("input", save);
  form.addEventListener("input", () => showWhatApplies(form, applying(form.elements)));
  restore();
  return form;
}
