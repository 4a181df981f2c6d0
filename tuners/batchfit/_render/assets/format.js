export function figure(value) {
  if (value == null) return null;
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en-US", digits);
}

export function bytes(size) {
  if (size == null) return null;
  if (size >= 2 ** 30) return `${(size / 2 ** 30).toFixed(2)} GiB`;
  return size >= 2 ** 20 ? `${figure(size / 2 ** 20)} MiB` : `${figure(size / 1024)} KiB`;
}

export function duration(seconds) {
  if (seconds == null) return null;
  if (seconds < 1) return `${figure(1000 * seconds)} ms`;
  if (seconds < 120) return `${figure(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${figure(seconds / 3600)} h`;
}

export const milliseconds = (value) => (value == null ? null : duration(value / 1000));
export const percent = (share) => (share == null ? null : share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`);
export const times = (ratio) => (ratio == null ? null : `${ratio.toFixed(2)}×`);
export const titleOf = (spec) => spec.name || spec.model.source;
// A Mac's CPU and GPU have one name.
export const deviceOf = (best) => best.device_name + (["mps", "metal"].includes(best.device) ? " (GPU)" : "");
export const placeOf = (point) => (point.device.includes(":") && point.device_name) || point.device;

export function ago(moment) {
  const minutes = (Date.now() - new Date(moment)) / 60_000;
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${Math.floor(minutes)} min ago`;
  if (minutes < 1440) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(moment).toLocaleDateString(undefined, { dateStyle: "medium" });
}
