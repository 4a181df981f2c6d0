// Short labels for the lists of jobs and results.
export const times = (ratio) => (ratio == null ? null : `${ratio.toFixed(2)}x`);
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
