// One entry of the browser's history: its address, and what Back brings with it.
const scrolls = new Map();
let current;

export const recall = (name) => history.state?.[name];
export const remember = (values) => history.replaceState({ ...history.state, ...values }, "");

/** Changes the address without leaving the page. */
export const setAddress = (hash) => history.replaceState(history.state, "", hash);

/** Notes how far the last entry was scrolled, and returns that for the one now shown. */
export function enter() {
  scrolls.set(current, scrollY);
  if (!recall("visit")) remember({ visit: Math.random() });
  return scrolls.get((current = recall("visit"))) ?? 0;
}
