// What the browser keeps. A script's arguments may hold tokens and passwords, so they last only as long as the page.
const inMemory = new Map();

/** Whether a descriptor's text may have a script's arguments in it. */
export const mayHoldSecrets = (text) => /argv|script:|\.(py|ipynb)\s/i.test(text);

export const recall = (storage, name) => inMemory.get(name) ?? JSON.parse(storage.getItem(name));

/** `harmless` is the part of `value` that may be stored, if there is one. */
export function keep(storage, name, value, harmless) {
  inMemory.set(name, value);
  if (harmless) storage.setItem(name, JSON.stringify(harmless));
  else storage.removeItem(name);
}

export function forget(storage, name) {
  inMemory.delete(name);
  storage.removeItem(name);
}
