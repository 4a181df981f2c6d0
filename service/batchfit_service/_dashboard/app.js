// Routing, the theme and signing in.
import { SECRET } from "./api.js";
import { fill, h } from "./dom.js";
import { advanceTimes } from "./labels.js";
import { allJobs, empty, failure, heading, loading } from "./states.js";
import { enter } from "./visit.js";
import { apiPage } from "./page-api.js";
import { comparePage } from "./page-compare.js";
import { devicesPage } from "./page-devices.js";
import { historyPage } from "./page-history.js";
import { jobPage } from "./page-job.js";
import { jobsPage, recommendationsPage } from "./page-lists.js";
import { newJobPage } from "./page-new.js";

const PAGES = { "": jobsPage, jobs: jobsPage, recommendations: recommendationsPage, compare: comparePage, history: historyPage, devices: devicesPage, new: newJobPage, api: apiPage };
const main = document.getElementById("main");
const root = document.documentElement;
let leaving = new AbortController();

/** A page gets `show(title, ...content)`, its address's parts, and a signal that fires on leaving. */
async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const scrolled = enter();
  const [path, search] = location.hash.slice(2).split(/\?(.*)/);
  const [name, id] = path.split("/");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name || "jobs"}` ? "page" : null;
  }
  function show(title, ...content) {
    signal.throwIfAborted();
    document.title = `${title} · batchfit`;
    fill(main, h("div.stack", null, content));
  }
  const page = name === "jobs" && id ? jobPage : Object.hasOwn(PAGES, name) ? PAGES[name] : missingPage;
  fill(main, loading());
  try {
    await page({ show, id, params: new URLSearchParams(search), signal });
    if (scrolled && !signal.aborted) scrollTo(0, scrolled);
  } catch (error) {
    if (!signal.aborted) show("Error", h("h1.unseen", null, "Error"), failure(error, route, signal));
  }
}

function missingPage({ show }) {
  show("Not found", heading("Not found"), empty("There is no such page", "The address may be mistyped.", allJobs()));
}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("batchfit.theme", (root.dataset.theme = isDark ? "light" : "dark"));
  dispatchEvent(new Event("themechange"));
}

if (location.hash.startsWith("#secret=")) {
  localStorage.setItem(SECRET, location.hash.slice("#secret=".length));
  history.replaceState(null, "", `/${sessionStorage.getItem("batchfit.next") ?? "#/"}`);
  sessionStorage.removeItem("batchfit.next");
}
if (localStorage.getItem("batchfit.theme")) root.dataset.theme = localStorage.getItem("batchfit.theme");
document.getElementById("theme").addEventListener("click", switchTheme);
document.getElementById("skip").addEventListener("click", () => main.focus());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => dispatchEvent(new Event("themechange")));
addEventListener("hashchange", () => {
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
// The browser would scroll before the page is there.
history.scrollRestoration = "manual";
setInterval(advanceTimes, 15_000);
route();
