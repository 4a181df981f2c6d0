// What is typed into a form. Each tab has its own draft, and a new tab begins with the latest.
import { keep, mayHoldSecrets, recall } from "./keeping.js";

const isHarmless = ([key, value]) => key !== "model.argv" && !(key === "descriptor" && mayHoldSecrets(value));

/** Its entries are pairs of a field's name and a value; `initial` are those of an untouched form. */
export function draftOf(name, initial) {
  const stored = `batchfit.draft.${name}`;
  let own = recall(sessionStorage, stored) ?? { entries: JSON.parse(localStorage.getItem(stored)) };
  const harmless = () => own.entries?.filter(isHarmless);
  const keepInTab = () => keep(sessionStorage, stored, own, { entries: harmless()?.length ? harmless() : null });
  return {
    entries: () => own.entries ?? initial,
    set(entries) {
      own = { entries };
      keepInTab();
      if (harmless().length) localStorage.setItem(stored, JSON.stringify(harmless()));
    },
    clear() {
      if (localStorage.getItem(stored) === JSON.stringify(harmless())) localStorage.removeItem(stored);
      own = { entries: null };
      keepInTab();
    },
  };
}
