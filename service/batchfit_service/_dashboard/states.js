// What pages share: loading, empty and failed states, asking, and refreshing.
import { whenBack } from "./api.js";
import { fill, h } from "./dom.js";

export const loading = () => h("div.stack", { role: "status", "aria-label": "Loading" }, [1, 2, 3, 4].map(() => h("div.skeleton")));

export const empty = (title, text, ...actions) =>
  h("section.card.empty", null, h("h2", null, title), h("p", null, text), h("div.actions", null, actions));

export const allJobs = () => h("a.button", { href: "#/jobs" }, "All jobs");

/** Offers `retry` only where it can work, and does it by itself after an outage. */
export function failure(error, retry, signal) {
  whenBack(error, retry, signal);
  const action = error.canRetry === false ? allJobs() : h("button", { onclick: retry }, "Try again");
  return h("div", { role: "alert" }, empty("This could not be loaded", error.message, action));
}

/** A refusal's words, for as long as they are true. */
export function refusal(error, selector = "span") {
  const element = h(selector, null, error.message);
  whenBack(error, () => element.remove());
  return element;
}

export const heading = (title, text) => h("div", null, h("h1", null, title), text && h("p.muted", null, text));

/** Runs `action` unless `button` is busy already. Disabling it would take its focus away. */
export async function whileBusy(button, action) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  try {
    await action();
  } finally {
    button.ariaDisabled = null;
  }
}

/** A button that rests while its action runs, and puts any error in `notice`. */
export function actionButton(selector, label, notice, action) {
  const button = h(selector, { onclick: run, type: "button" }, label);
  async function run() {
    fill(notice);
    try {
      await whileBusy(button, action);
    } catch (error) {
      fill(notice, refusal(error, "p.notice.bad")).firstChild.role = "alert";
    }
  }
  return button;
}

/** Whether the user agrees to `label`. */
export function confirmed(title, text, label) {
  const dialog = h("dialog.card", { "aria-label": title },
    h("form.stack", { method: "dialog" }, h("h2", null, title), h("p", null, text),
      h("div.actions", null, h("button", { autofocus: true }, "Keep it"), h("button.danger", { value: "yes" }, label))));
  document.getElementById("main").append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove() ?? dialog.returnValue === "yes")));
}

/** Runs `action` every few seconds while the page is shown. */
export function repeat(signal, seconds, action) {
  const timer = setInterval(() => document.hidden || action(), 1000 * seconds);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/** Draws a chart now, again in another theme, and ends it with the page. */
export function keepDrawn({ draw, destroy }, signal) {
  draw();
  addEventListener("themechange", draw, { signal });
  signal.addEventListener("abort", destroy);
}
