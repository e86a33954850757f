// Asks for the state every two seconds, and shows it. The address's fragment names a service.

import { byId } from "./dom.js";
import { showHost, showStanding } from "./host.js";
import { showMembers } from "./members.js";
import { remember, showList, showSelected } from "./services.js";

const INTERVAL = 2000;
const PATIENCE = 10_000;

let latest, timer;
let asked = 0;

async function ask() {
  const answer = await fetch(`page.json?service=${location.hash.slice(1)}`, { signal: AbortSignal.timeout(PATIENCE) });
  return answer.ok ? answer.json() : null;
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const own = ++asked;
  const page = await ask().catch(() => null);
  if (own !== asked) return;
  timer = setTimeout(refresh, INTERVAL);
  document.body.classList.toggle("stale", !page);
  if (!page) return showStanding("the controller does not answer", false);
  remember((latest = page));
  show();
}

function show() {
  if (latest && !document.body.classList.contains("stale")) {
    [showHost, showMembers, showList, showSelected].forEach((part) => part(latest));
  }
}

addEventListener("hashchange", refresh);
addEventListener("resize", show);
document.addEventListener("visibilitychange", refresh);
byId("filter").addEventListener("input", show);
refresh();
