// Short labels for the lists of jobs and results.
import { h, statusBadge } from "./dom.js";

export const times = (ratio) => (ratio == null ? null : `${ratio.toFixed(2)}x`);
// A Mac's CPU and GPU have one name.
export const deviceOf = (best) => best.device_name + (["mps", "metal"].includes(best.device) ? " (GPU)" : "");
export const placeOf = (point) => (point.device.includes(":") && point.device_name) || point.device;

const isInconclusive = (best) => best.verdict === "inconclusive";

/** An inconclusive result names no setting and claims no gain. */
export function setting(best) {
  if (isInconclusive(best)) return statusBadge("inconclusive");
  return [best.verdict === "keep" && h("span.muted", null, "keep "), `${best.batch_size} · ${best.dtype}`];
}

export const gain = (best) => (isInconclusive(best) ? null : times(best.end_to_end_speedup ?? best.speedup));

export function doubt(best) {
  if (isInconclusive(best) || (best.confirmed && best.quiet)) return null;
  return h("span.badge.warn", null, best.confirmed ? "busy device" : "unconfirmed");
}

export function ago(moment) {
  const minutes = (Date.now() - new Date(moment)) / 60_000;
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${Math.floor(minutes)} min ago`;
  if (minutes < 1440) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(moment).toLocaleDateString(undefined, { dateStyle: "medium" });
}
