// What concerns the whole balancer.

import { drawChart } from "./chart.js";
import { byId, fill, h, noteRow } from "./dom.js";
import { age, short, whole } from "./units.js";

const MOST_ROWS = 50;

export function showStanding(text, isWell) {
  Object.assign(byId("standing"), { textContent: text, className: `pill ${isWell ? "up" : "down"}` });
}

export function showHost(page) {
  const { now, status, history, events, unfit } = page;
  showStanding(unfit ?? "forwarding", !unfit);
  const interfaces = status.interfaces.map(({ name, xdp }) => `${name} (${xdp})`);
  byId("host").textContent = [status.cluster?.node, ...interfaces].filter(Boolean).join(" · ");
  byId("version").textContent = `Turnout ${page.version}`;
  showWarnings(status);
  showFigures(page);

  const points = (value) => history.map(([time, rate]) => [time, value(rate)]);
  drawChart(byId("packets"), { forwarded: points((it) => it.packets), dropped: points((it) => it.dropped) }, now);
  drawChart(byId("bits"), { forwarded: points((it) => 8 * it.bytes) }, now);

  const told = events.map(({ time, severity, message }) =>
    h("tr", h("td.when.faint", `${age(now - time)} ago`), h(`td.text.${severity}`, message)));
  fill(byId("events"), told.length ? told : [noteRow("None since the controller started")]);
  showDrops(status);
}

function showWarnings({ interfaces, services, cluster }) {
  const warnings = [
    ...interfaces.flatMap(({ name, warnings }) => warnings.map((text) => `On ${name}, ${text}`)),
    ...cluster?.problems ?? [],
    ...services.flatMap(({ name, failed_lookups }) => failed_lookups.map((text) => `${name}: ${text}`)),
    ...services.filter((it) => it.waiting_slots > 0).map((it) => `${it.name}: changes wait for room in the flow table; raise max_flows`),
  ];
  fill(byId("warnings"), warnings.slice(0, 10).map((text) => h("li.warning", text)));
}

function showFigures({ status: { rate, services, flow_table }, tallies }) {
  const total = (state) => tallies.reduce((sum, tally) => sum + tally[state], 0);
  const [up, down, draining, drained] = [0, 1, 2, 3].map(total);
  const servicesUp = services.filter((service) => service.state === "up").length;
  const figure = (label, value, all, isBad) =>
    h("div.card", h("span.faint", label), h(isBad ? "b.down" : "b", value, all && h("span.faint", ` / ${all}`)));
  fill(byId("figures"), [
    figure("Packets/s", short(rate.packets)),
    figure("Bit/s", short(8 * rate.bytes)),
    figure("Drops/s", short(rate.dropped), null, rate.dropped > 0),
    figure("Services up", whole(servicesUp), whole(services.length), servicesUp < services.length),
    figure("Backends up", short(up), short(up + down + draining + drained), down > 0),
    figure("Tracked flows", short(flow_table.entries), short(flow_table.capacity)),
  ]);
}

function showDrops(status) {
  const sources = [
    ["the host", status.drops],
    ...status.interfaces.map((it) => ["the driver", it.driver_errors]),
    ...status.services.map((it) => [it.name, it.drops]),
  ];
  const rows = sources
    .flatMap(([name, drops]) => Object.entries(drops).map(([reason, count]) => ({ name, reason, count })))
    .filter(({ count }) => count > 0)
    .sort((a, b) => b.count - a.count)
    .slice(0, MOST_ROWS)
    .map(({ name, reason, count }) => h("tr", h("td", reason), h("td.text.faint", name), h("td.number", whole(count))));
  fill(byId("drops"), rows.length ? rows : [noteRow("None")]);
}
