// A graph of the last few minutes.

import { fill } from "./dom.js";
import { age, short } from "./units.js";

export const LONGEST_SPAN = 300_000;
const SHORTEST_SPAN = 30_000;
const MARGIN = { left: 44, top: 8, bottom: 18 };

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// A round number, whose half is round too.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

// `series` maps a class to its points, each a time and a value, oldest first.
export function drawChart(place, series, now) {
  const { clientWidth: width, clientHeight: height } = place;
  const recent = (points) => points.filter(([time]) => now - time <= LONGEST_SPAN);
  const all = Object.values(series).flatMap(recent);
  const span = Math.max(SHORTEST_SPAN, ...all.map(([time]) => now - time));
  const top = ceiling(Math.max(10, ...all.map(([, value]) => value)));
  const floor = height - MARGIN.bottom;
  const x = (time) => width - ((now - time) / span) * (width - MARGIN.left);
  const y = (value) => floor - (value / top) * (floor - MARGIN.top);

  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: MARGIN.left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: MARGIN.left - 7, y: y(value) + 4, "text-anchor": "end" }, short(value)),
  ]);
  const times = [
    svg("text", { x: MARGIN.left, y: height - 2 }, `${age(span)} ago`),
    svg("text", { x: width, y: height - 2, "text-anchor": "end" }, "now"),
  ];
  const curves = Object.entries(series).flatMap(([name, points]) => {
    const line = recent(points).map(([time, value]) => [x(time), y(value)]);
    if (!line.some(([, at]) => at < floor)) return [];
    const area = [[line[0][0], floor], ...line, [line.at(-1)[0], floor]];
    const parts = [svg("polygon", { points: area.join(" ") }), svg("polyline", { points: line.join(" ") })];
    return [svg("g", { class: name }, ...parts)];
  });
  fill(place, [svg("svg", { width, height, role: "img" }, ...grid, ...times, ...curves)]);
}
