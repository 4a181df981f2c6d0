// Numbers on axes and in lists, written as `_units.py` writes them.
export function figure(value) {
  if (value == null) return null;
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en-US", digits);
}

export function bytes(size) {
  if (size == null) return null;
  if (size >= 2 ** 30) return `${(size / 2 ** 30).toFixed(2)} GiB`;
  return size >= 10 * 2 ** 20 ? `${Math.round(size / 2 ** 20)} MiB` : `${figure(size / 1024)} KiB`;
}

export function duration(seconds) {
  if (seconds < 120) return `${figure(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const titleOf = (spec) => spec.name || spec.model.source;
