// A saved report: the job view under a title, with downloads.
import { download, fill, h, jobBadge } from "./dom.js";
import { titleOf } from "./format.js";
import { reportView } from "./report.js";

const { report: reportText, ...data } = JSON.parse(document.getElementById("data").textContent);
const saved = { ...data, report: JSON.parse(reportText) };
const view = reportView();
fill(document.getElementById("main"), h("div.stack", null,
  h("div.spread", null,
    h("div.row", null, h("h1", null, titleOf(saved.spec)), jobBadge(saved.report)),
    h("div.actions", null,
      h("button", { onclick: () => download("report.json", "application/json", reportText) }, "JSON"),
      h("button", { onclick: () => download("trials.csv", "text/csv", saved.csv) }, "CSV"))),
  view.element));
view.show(saved);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", view.draw);
