// A card with the last minutes of one or two values.

import { el } from "./dom.js";
import { duration } from "./format.js";
import { keptMillis, latestTime } from "./history.js";

const minSpanMillis = 60000;
const scaleTops = [1, 2, 4, 6, 10, 20, 30, 40, 60, 80, 100, 150, 200, 300, 400, 600, 800, 1000];

// plot takes lines as {label, points}, with points from history.js. A step of the scale is 1000 or 1024.
export function plot(title, format, lines, step = 1000) {
  const points = lines.flatMap((line) => line.points);
  const span = Math.min(Math.max(latestTime() - Math.min(...points.map((point) => point.at)), minSpanMillis), keptMillis);
  const peak = Math.max(0, ...points.map((point) => point.value ?? 0));
  const top = roundUp(peak, step);
  const place = (point) => [100 - (100 * (latestTime() - point.at)) / span, 100 - (100 * point.value) / top].map((n) => n.toFixed(2));
  const readings = lines.map((line, i) => {
    const { value } = line.points.at(-1);
    return el(`div.reading.line${i}`, el("b", value === null ? "–" : format(value)), " ", el("span", line.label));
  });
  return el("figure.card.plot", { "data-key": title },
    el("figcaption", title),
    el("div.readings", readings),
    el("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}: at most ${format(peak)} in the last ${duration(span / 1000)}` },
      [0, 50, 100].map((y) => el("line", { x1: 0, x2: 100, y1: y, y2: y })),
      lines.map((line, i) => draw(stretches(line.points).map((stretch) => stretch.map(place)), `line${i}`)).reverse()),
    el("div.axis", el("span", `last ${duration(span / 1000)}`), el("span", `0 to ${format(top)}`)));
}

function draw(stretches, style) {
  const outline = (stretch) => `M${stretch.join("L")}`;
  const area = (stretch) => `${outline(stretch)}V100H${stretch[0][0]}Z`;
  return [el(`path.area.${style}`, { d: stretches.map(area).join("") }), el(`path.curve.${style}`, { d: stretches.map(outline).join("") })];
}

// stretches splits points at the gaps.
function stretches(points) {
  const all = [[]];
  for (const point of points) {
    if (point.value === null) all.push([]);
    else all.at(-1).push(point);
  }
  return all.filter((stretch) => stretch.length > 1);
}

function roundUp(peak, step) {
  let unit = 1;
  while (peak > 1000 * unit) unit *= step;
  return unit * scaleTops.find((n) => n * unit >= peak);
}
