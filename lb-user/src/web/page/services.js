// The list of services, and the one that is selected.

import { LONGEST_SPAN, drawChart } from "./chart.js";
import { byId, fill, h, noteRow, styled } from "./dom.js";
import { colour, drawSlots } from "./slots.js";
import { age, percent, short, whole } from "./units.js";

const MOST_ROWS = 200;

// By name, each service's rates since the page was opened.
let histories = new Map();

export function remember({ now, status }) {
  histories = new Map(status.services.map(({ name, rate }) => {
    const recent = (histories.get(name) ?? []).filter(([time]) => now - time <= LONGEST_SPAN);
    return [name, [...recent, [now, rate.packets]]];
  }));
}

export function showList({ status, tallies, selected }) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const matching = status.services
    .map((service, index) => {
      const [up, down] = tallies[index];
      const trouble = service.state === "down" ? 2 : Math.sign(down);
      return { service, index, up, trouble };
    })
    .filter(({ service }) => [service.name, ...service.listen].some((text) => text.toLowerCase().includes(wanted)))
    .sort((a, b) => b.trouble - a.trouble);
  const rows = matching.slice(0, MOST_ROWS).map(({ service, index, up, trouble }) => {
    const link = h("a",
      h(`span.${["up", "warning", "down"][trouble]}`, "●"),
      h("span.name", service.name),
      h("span.faint", `${up}/${tallies[index].reduce((sum, count) => sum + count)}`),
      h("span.rate", short(service.rate.packets)));
    link.href = `#${encodeURIComponent(service.name)}`;
    if (index === selected) link.ariaCurrent = "true";
    return link;
  });
  const hidden = matching.length - rows.length;
  if (hidden > 0) rows.push(h("div.faint", `${whole(hidden)} more: narrow the filter`));
  fill(byId("services"), rows.length ? rows : [h("div.faint", "None")]);
}

export function showSelected({ now, status, selected, picture }) {
  const service = status.services[selected];
  byId("service").hidden = !service;
  if (!service) return;
  const about = [service.listen.join(", "), service.forward, service.scheduler].join(" · ");
  const gap = () => document.createTextNode(" ");
  fill(byId("service-title"), [
    h("span", service.name), gap(), h(`span.pill.${service.state}`, service.state), gap(), h("span.faint", about),
  ]);

  const backends = service.backends.map((backend, position) => ({ ...backend, position }));
  const widest = Math.max(...backends.map((it) => Math.max(it.share, it.actual_share ?? 0))) || 1;
  if (backends.length > MOST_ROWS) backends.sort((a, b) => (a.state === "up") - (b.state === "up"));
  const rows = backends.slice(0, MOST_ROWS).map((backend) => backendRow(service, backend, widest, now));
  const hidden = backends.length - rows.length;
  if (hidden > 0) rows.push(noteRow(`${whole(hidden)} more, which turnout status lists`));
  fill(byId("backends"), rows);

  const moving = service.moving_slots > 0 && `${whole(service.moving_slots)} moving (striped)`;
  const held = service.held_slots > 0 && `${whole(service.held_slots)} held (pale)`;
  byId("slot-counts").textContent = [whole(service.table_size), moving, held].filter(Boolean).join(" · ");
  drawSlots(byId("slots"), picture);
  drawChart(byId("service-packets"), { forwarded: histories.get(service.name) }, now);
}

function note(service, backend) {
  if (backend.reason) return backend.reason;
  if (backend.suspicion) return `fails its check from here: ${backend.suspicion}`;
  if (backend.removed) return "no longer listed";
  if (backend.portion > 0 && backend.portion < 1) return `takes ${percent(backend.portion)} of its share`;
  return service.primary === backend.name ? "primary" : backend.backup && "backup";
}

function backendRow(service, backend, widest, now) {
  const { name, address, state, share, actual_share: actual, rate } = backend;
  const [background, why] = [colour(backend.position), note(service, backend)];
  const bar = h("div.bar",
    styled(h("div.actual"), { width: percent((actual ?? 0) / widest), background }),
    styled(h("div.intended"), { left: percent(share / widest) }));
  return h("tr",
    h("td.text", styled(h("span.swatch"), { background }), name, !name.includes(address) && h("span.faint", ` ${address}`)),
    h("td", h(`span.${state}`, state), h("span.faint", ` for ${age(now - Date.parse(backend.since))}`), why && h("small.faint", why)),
    h("td", h("div.share", bar, h("span", actual === null ? "–" : percent(actual), h("span.faint", ` / ${percent(share)}`)))),
    h("td.number", backend.weight),
    h("td.number", whole(backend.connections ?? backend.tracked_flows)),
    h("td.number", short(rate.packets)),
    h("td.number", short(8 * rate.bytes)));
}
