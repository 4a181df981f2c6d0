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

const LAST_LIST = "batchfit.list";
let handedOver = null;

/** Notes the list that is shown, with its ticks, as the place to come back to. */
export const noteList = () => sessionStorage.setItem(LAST_LIST, JSON.stringify({ address: location.hash, chosen: recall("chosen") ?? [] }));

/** Goes to that list in place of the page of a job that is gone. */
export function backToList(jobId, notice) {
  const { address, chosen } = JSON.parse(sessionStorage.getItem(LAST_LIST)) ?? { chosen: [] };
  handedOver = { notice, chosen: chosen.filter(([id]) => id !== jobId) };
  location.replace(address || "#/jobs");
}

/** For a list that is opened: takes the ticks that `backToList` brought, and returns its notice. */
export function arrive() {
  const { notice, chosen } = handedOver ?? {};
  if (chosen) remember({ chosen });
  handedOver = null;
  return notice;
}
