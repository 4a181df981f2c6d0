// What pages share: loading, empty and failed states, and refreshing.
import { fill, h } from "./dom.js";

export const loading = () => h("div.stack", { role: "status", "aria-label": "Loading" }, [1, 2, 3, 4].map(() => h("div.skeleton")));

export const empty = (title, text, ...actions) =>
  h("section.card.empty", null, h("h2", null, title), h("p", null, text), h("div.actions", null, actions));

export const failure = (error, retry) =>
  h("div", { role: "alert" }, empty("This could not be loaded", error.message, h("button", { onclick: retry }, "Try again")));

export const heading = (title, text) => h("div", null, h("h1", null, title), text && h("p.muted", null, text));

/** A button that rests while its action runs, and puts any error in `notice`. */
export function actionButton(selector, label, notice, action) {
  const button = h(selector, { onclick: run, type: "button" }, label);
  async function run() {
    button.disabled = true;
    fill(notice);
    try {
      await action();
    } catch (error) {
      fill(notice, h("p.notice.bad", { role: "alert" }, error.message));
    }
    button.disabled = false;
  }
  return button;
}

/** Runs `action` every few seconds while the page is shown. */
export function repeat(signal, seconds, action) {
  const timer = setInterval(() => document.hidden || action(), 1000 * seconds);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/** Fills `region` unless nothing changed, and gives the focus back to the same control. */
export function refill(region, key, ...content) {
  if (region.shownKey === key) return;
  const controls = () => [...region.querySelectorAll("a, button, input, [tabindex]")];
  const focused = controls().indexOf(document.activeElement);
  fill(region, content).shownKey = key;
  controls()[focused]?.focus();
}
