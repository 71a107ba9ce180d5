// The trend: estimate, interval and lab results above, the lab correction below, and trouble between.
import { byId, day, dayAndTime, fixed } from "./common.js";

const [TIME, ESTIMATE, LOWER, UPPER, BIAS, TROUBLE] = [0, 1, 2, 3, 4, 5];
const MINUTE = 60000;
const TICK_MINUTES = [2, 5, 10, 15, 30, 60, 120, 240, 360, 720, 1440, 2880];

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function axis(values, top, bottom, count, leastSpan) {
  const [least, most] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
  const margin = Math.max((most - least) * 0.08, (leastSpan - (most - least)) / 2);
  const [low, high] = [least - margin, most + margin];
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough);
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) ticks.push(index * step);
  const y = (value) => bottom - ((Math.min(high, Math.max(low, value)) - low) / (high - low)) * (bottom - top);
  return { y, ticks: values.length ? ticks : [], decimals: Math.max(0, -Math.floor(Math.log10(step) + 1e-9)) };
}

// Runs of points with an estimate. No line is drawn across a gap.
function runs(points, step) {
  const found = [];
  points.forEach((point, index) => {
    if (point[ESTIMATE] == null) return;
    const before = points[index - 1];
    if (before?.[ESTIMATE] == null || point[TIME] - before[TIME] > 2 * step) found.push([]);
    found.at(-1).push(point);
  });
  return found;
}

// The intervals' ends, with any that is over twice the median width cut off, so that it cannot flatten the rest.
function usualBand(points) {
  const widths = points.map((point) => point[UPPER] - point[LOWER]).sort((a, b) => a - b);
  const reach = widths[widths.length >> 1];
  return points.flatMap((point) => [Math.max(point[LOWER], point[ESTIMATE] - reach), Math.min(point[UPPER], point[ESTIMATE] + reach)]);
}

function timeTicks(trend, zone, width) {
  const span = trend.end - trend.start;
  const step = MINUTE * (TICK_MINUTES.find((each) => (span / each / MINUTE) * 60 <= width) ?? 2880);
  const local = (time) => new Date(time).toLocaleString("sv-SE", { timeZone: zone ?? "UTC" });
  const offset = Math.round((Date.parse(`${local(trend.end).replace(" ", "T")}Z`) - trend.end) / MINUTE) * MINUTE;
  const ticks = [];
  for (let time = Math.ceil((trend.start + offset) / step) * step - offset; time <= trend.end; time += step) {
    ticks.push([time, step < 1440 * MINUTE ? local(time).slice(11, 16) : day(local(time + 120 * MINUTE))]);
  }
  return { ticks, local };
}

export function drawTrend(trend, status, decimals) {
  const svg = byId("trend");
  const { width, height } = svg.getBoundingClientRect();
  if (!trend.points.length) {
    svg.replaceChildren(shape("text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, "No estimates yet"));
    return;
  }
  // A young history fills the width.
  trend.start = Math.max(trend.start, Math.min(trend.first - trend.step, trend.end - 20 * MINUTE));
  const [left, right, bottom, split] = [46, width - 16, height - 20, height - 96];
  const x = (time) => Math.min(right, Math.max(left, left + ((time - trend.start) / (trend.end - trend.start)) * (right - left)));
  const pieces = runs(trend.points, trend.step);
  const known = pieces.flat();
  const counted = trend.labs.filter((lab) => ["applied", "cleared"].includes(lab[2])).map((lab) => lab[1]);
  const typical = status.typical || 1;
  const main = axis([...usualBand(known), ...counted], 6, split, 6, typical / 100);
  const bias = axis([0, ...known.map((point) => point[BIAS])], split + 30, bottom, 2.5, typical / 100);
  const path = (points, column, scale) => points.map((point) => `${x(point[TIME]).toFixed(1)},${scale.y(point[column]).toFixed(1)}`).join(" ");
  const { ticks, local } = timeTicks(trend, status.zone, right - left);
  const drawn = [shape("text", { x: left + 4, y: split + 25 }, "lab correction")];
  for (const scale of [main, bias]) {
    for (const tick of scale.ticks) {
      drawn.push(shape("line", { class: "rule", x1: left, x2: right, y1: scale.y(tick), y2: scale.y(tick) }));
      drawn.push(shape("text", { x: left - 6, y: scale.y(tick) + 4, "text-anchor": "end" }, tick.toFixed(scale.decimals)));
    }
  }
  for (const [time, label] of ticks) {
    drawn.push(shape("line", { class: "rule", x1: x(time), x2: x(time), y1: 6, y2: split }));
    drawn.push(shape("text", { x: x(time), y: height - 3, "text-anchor": "middle" }, label));
  }
  for (const run of pieces) {
    drawn.push(shape("polygon", { class: "band", points: `${path(run, UPPER, main)} ${path([...run].reverse(), LOWER, main)}` }));
    drawn.push(shape("polyline", { class: "line", points: path([run[0], ...run], ESTIMATE, main) }));
    drawn.push(shape("polyline", { class: "bias", points: path(run, BIAS, bias) }));
  }
  for (const point of trend.points.filter((each) => each[TROUBLE])) {
    const start = x(point[TIME] - trend.step);
    const size = { x: start, width: Math.max(2, x(point[TIME]) - start + 1), y: split + 2, height: 6 };
    drawn.push(shape("rect", { class: point[TROUBLE] === 2 ? "bad" : "uncertain", ...size }));
  }
  for (const [time, kind] of trend.events) {
    const early = x(time) < width / 2;
    drawn.push(shape("line", { class: "event", x1: x(time), x2: x(time), y1: 6, y2: bottom }));
    drawn.push(shape("text", { x: x(time) + (early ? 4 : -4), y: 18, "text-anchor": early ? "start" : "end" }, kind));
  }
  for (const [time, value, state, span] of trend.labs) {
    const y = main.y(value);
    const start = Math.min(x(time - span), x(time) - 6);
    if (span) drawn.push(shape("line", { class: `composite ${state}`, x1: start, x2: x(time), y1: y, y2: y }));
    else drawn.push(shape("circle", { class: `lab ${state}`, cx: x(time), cy: y, r: 4 }));
  }
  svg.replaceChildren(...drawn);
  svg.onpointerleave = () => (byId("cursor").textContent = "");
  svg.onpointermove = svg.onpointerdown = (event) => {
    const distance = (point) => Math.abs(x(point[TIME]) - event.clientX + svg.getBoundingClientRect().left);
    const near = trend.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    byId("cursor").textContent = `${dayAndTime(local(near[TIME]))} · ${fixed(near[ESTIMATE], decimals)} ${status.unit}`;
  };
}
