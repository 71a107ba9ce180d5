// <softgauge-chart> draws every chart: in the reports, in the workbench and on the operator page.
//
// A chart is lanes, one above another, that share an x axis. report/charts.py describes its fields.
// A lane may also have `least_span`, the least range of its y scale.
// A server puts it in the attribute `data-chart`, as JSON with packed arrays. A script calls `draw(chart)`.
// Inside an element of class `draggable`, a sideways drag sends the event `dragged`. Its `detail` holds the
// drag's two ends, as shares of the width.
//
// Places across the width are written as percentages, so a chart prints at any width without being redrawn.

// A long series is cut down to this many columns: about one for each pixel.
const COLUMNS = 1000;
// A shorter drag is a click.
const LEAST_DRAG_PX = 8;
// A tooltip stays this long after a finger lifts, so that it can be read.
const TOUCH_TOOLTIP_MS = 4000;
// At the charts' font size.
const LETTER_PX = 7;
const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const TIME_STEPS = [
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
  ...[1, 2, 4, 7, 14, 28, 56, 91, 182, 364, 1820].map((days) => days * DAY),
];

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const percent = (share) => `${(100 * share).toFixed(2)}%`;
const ascending = (a, b) => a - b;
const nearest = (points, distance) => points.reduce((best, point) => (distance(point) < distance(best) ? point : best), points[0]);

// Text always goes in as text, never as markup.
function html(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function svg(tag, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// look.css styles each kind and variant, in the current colour.
function styled(element, series) {
  element.setAttribute("class", `${series.kind} ${series.variant ?? ""}`);
  element.style.color = `var(--${series.colour})`;
  element.dataset.name = series.name;
  return element;
}

// ---- Axes

// The nearest of 1, 2 or 5 times a power of ten.
function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * nearest([1, 2, 5, 10], (factor) => Math.abs(Math.log((factor * power) / rough)));
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

// With the decimals that tell apart numbers which are `step` apart.
function numberText(value, step) {
  if (step < 1e-6 || Math.abs(value) >= 1e12) return value ? (+value.toPrecision(8)).toExponential() : "0";
  return value.toFixed(Math.max(0, -Math.floor(Math.log10(step) + 1e-9)));
}

// An x axis has `ticks`, each with a place and its lines of text, and `describe`, which puts a place in words.
function numberAxis(chart, [left, right], count) {
  const step = Math.max(roundStep((right - left) / count), chart.whole_numbers ? 1 : 0);
  return {
    ticks: multiples(step, left, right).map((place) => ({ place, lines: [numberText(place, step)] })),
    describe: (place) => `${chart.title}: ${+place.toPrecision(5)}`,
  };
}

// Gives the zone's offset at a time, as "+08:00". Without a zone it gives "", and times read as in the data.
function offsetReader(zone) {
  if (!zone) return () => "";
  const format = new Intl.DateTimeFormat("en", { timeZone: zone, timeZoneName: "longOffset" });
  return (time) => format.format(time).match(/[+-]\d\d:\d\d/)?.[0] ?? "+00:00";
}

// Times are on the plant's clock, whatever the reader's own zone. Data without times shows row numbers.
function timeAxis({ spans, zone, row_ms }, [left, right], count) {
  const offsetText = offsetReader(zone);
  const offset = (time) => -Date.parse(`1970-01-01T00:00${offsetText(time) || "Z"}`);
  const wallClock = (time) => new Date(time + offset(time)).toISOString().replace("T", " ").replace(/(\.000)?Z/, "");
  const rowNumber = (time) => (Math.round(time / row_ms) + 1).toLocaleString("en");
  const room = (right - left) / count;
  const step = row_ms ? row_ms * Math.max(1, roundStep((1.6 * room) / row_ms)) : (TIME_STEPS.find((size) => size >= room) ?? room);
  let lastDate = null;

  function label(time) {
    if (row_ms) return [rowNumber(time)];
    // A clock change may have moved a midnight by an hour.
    if (step >= DAY) return [wallClock(time + 2 * HOUR).slice(0, 10)];
    const [date, clock] = wallClock(time).split(" ");
    const lines = [clock.slice(0, step < MINUTE ? 8 : 5), ...(date === lastDate ? [] : [date])];
    lastDate = date;
    return lines;
  }

  const ticks = [];
  for (const [firstPlace, lastPlace, firstTime] of spans) {
    const shift = firstTime - firstPlace;
    const from = Math.max(left, firstPlace) + shift;
    const to = Math.min(right, lastPlace) + shift;
    if (from > to) continue;
    const phase = row_ms ?? offset(from);
    const roundTimes = multiples(step, from + phase, to + phase).map((time) => time - phase);
    for (const time of roundTimes.length ? roundTimes : [from]) {
      const crowded = ticks.length && time - shift - ticks.at(-1).place < 0.999 * room;
      if (!crowded) ticks.push({ place: time - shift, lines: label(time) });
    }
  }

  function describe(place) {
    const [firstPlace, , firstTime] = spans.findLast((span) => span[0] <= place) ?? spans[0];
    const time = firstTime + place - firstPlace;
    return row_ms ? `Row ${rowNumber(time)}` : `${wallClock(time)} ${offsetText(time)}`;
  }
  return { ticks, describe };
}

// The values of a series that its lane's scale should hold. A band's unusually wide parts do not count.
function valuesToFit({ series, points }, [left, right]) {
  if (series.variant?.includes("unscaled")) return [];
  const inView = points.filter((point) => point.x >= left && (series.start?.[point.index] ?? point.x) <= right);
  // A line may cross the view with no point in it.
  const counted = inView.length || series.kind === "dots" ? inView : points;
  if (series.kind !== "band") return counted.map((point) => point.y);
  const width = (point) => (series.upper ?? series.y)[point.index] - series.y[point.index];
  const median = counted.map(width).sort(ascending)[counted.length >> 1];
  return counted.filter((point) => width(point) <= 2 * median).map((point) => point.y);
}

// Leaves out values that lie further beyond the middle 96% than that is wide: they would flatten the rest.
function withoutOutliers(columns) {
  const ends = columns.flatMap((column) => {
    const cut = column.length < 5 ? 0 : Math.ceil(0.02 * column.length);
    const sorted = [...column].sort(ascending);
    return column.length ? [sorted.at(cut), sorted.at(-1 - cut)] : [];
  });
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const reach = high - low || Infinity;
  return columns.flat().filter((value) => value >= low - reach && value <= high + reach);
}

// A y scale has `pixel`, which gives a value's distance from the top, `ticks`, and `describe`.
function yScale(lane, traces, range) {
  const columns = traces.map((trace) => valuesToFit(trace, range));
  const levels = traces.flatMap(({ series }) => (series.kind === "levels" ? [...series.y] : []));
  const warp = lane.log ? Math.log10 : (value) => value;
  const values = [...(lane.clips_outliers ? withoutOutliers(columns) : columns.flat()), ...levels].map(warp);
  if (!values.length) return { pixel: () => 0, ticks: [], describe: (value) => `${+value.toPrecision(5)}` };
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  const margin = Math.max(0.06 * (most - least), ((lane.least_span ?? 0) - (most - least)) / 2) || Math.abs(most) / 10 || 1;
  const [low, high] = [least - margin, most + margin];
  const count = Math.max(3.2, lane.height / 50);
  const step = roundStep((high - low) / count);
  let ticks = multiples(step, low, high).map((value) => [value, numberText(value, step)]);
  let describe = (value) => numberText(value, step / 1000).replace(/\.0+$|(\.\d*[1-9])0+$/, "$1");
  if (lane.log) {
    const rounded = multiples((high - low) / count, low, high).map((power) => +(10 ** power).toPrecision(1));
    describe = (value) => `${+value.toPrecision(4)}`;
    ticks = [...new Set(rounded)].map((value) => [value, describe(value)]);
  } else if (lane.states?.length) {
    describe = (index) => lane.states[index] ?? "";
    ticks = multiples(Math.ceil((high - low) / count / 1.5), low, high).map((index) => [index, describe(index).slice(0, 12)]);
  }
  const pixel = (value) => (lane.height * (high - warp(value))) / (high - low);
  return { pixel, ticks: ticks.filter(([value]) => pixel(value) >= 0 && pixel(value) <= lane.height), describe };
}

// ---- Series

// The unbroken pieces of a time series that are in view, as lists of points. Each column keeps its lowest, its
// highest and its last point, so no peak is lost and a step holds the right value.
function piecesInView({ x, y, upper }, [left, right]) {
  const high = upper ?? y;
  const pieces = [];
  let column = null;
  let broken = true;
  for (let index = 0; index < x.length && !(x[index - 1] > right); index++) {
    if (x[index + 1] < left) continue;
    if (!Number.isFinite(y[index])) {
      broken = true;
      continue;
    }
    const number = Math.floor(((x[index] - left) / (right - left)) * COLUMNS);
    if (number !== column?.number) {
      if (broken) pieces.push([]);
      column = { number, lowest: index, highest: index };
      pieces.at(-1).push(column);
    }
    if (y[index] < y[column.lowest]) column.lowest = index;
    if (high[index] > high[column.highest]) column.highest = index;
    column.last = index;
    broken = false;
  }
  const pointsAt = (index) => [...new Set([y[index], high[index]])].map((value) => ({ index, x: x[index], y: value }));
  const kept = ({ lowest, highest, last }) => [...new Set([lowest, highest, last])].sort(ascending);
  return pieces.map((piece) => piece.flatMap(kept).flatMap(pointsAt));
}

// A trace is a series with the points of it that are drawn.
function traceOf(series, range, overTime) {
  let pieces = [];
  if (["line", "steps", "band", "dots"].includes(series.kind)) {
    const whole = () => Array.from(series.x, (x, index) => ({ index, x, y: series.y[index] })).filter((point) => Number.isFinite(point.y));
    pieces = overTime ? piecesInView(series, range) : [whole()];
  }
  return { series, pieces: pieces.filter((piece) => piece.length), points: pieces.flat() };
}

// A path is written in a box that is COLUMNS wide, which is stretched to the lane's width and clips it.
function stretched(outline, series, { height }) {
  const path = styled(svg("path", { d: outline }), series);
  return svg("svg", { viewBox: `0 0 ${COLUMNS} ${height}`, preserveAspectRatio: "none" }, outline ? [path] : []);
}

function corner(x, y, { share, pixel, height }) {
  return [(share(x) * COLUMNS).toFixed(1), clamp(pixel(y), -20 * height, 20 * height).toFixed(1)];
}

function drawLine({ series, pieces }, frame) {
  const joint = ([x, y]) => (series.kind === "steps" ? `H${x}V${y}` : `L${x},${y}`);
  const outlines = pieces.map((piece) => {
    const corners = piece.map((point) => corner(point.x, point.y, frame));
    return `M${corners[0]}${corners.map(joint).join("")}`;
  });
  // A point with no neighbour, or one of only a few, would hardly show as a line.
  const dotted = series.variant === "dotted" ? pieces : pieces.filter((piece) => piece.length === 1);
  const dots = { series: { ...series, kind: "dots", variant: "small" }, points: dotted.flat() };
  return [stretched(outlines.join(""), series, frame), ...drawDots(dots, frame)];
}

function drawBand({ series, pieces }, frame) {
  const outlines = pieces.map((piece) => {
    const edge = (values) => piece.map((point) => corner(point.x, values[point.index], frame));
    return `M${[...edge(series.y), ...edge(series.upper ?? series.y).reverse()].join("L")}Z`;
  });
  return [stretched(outlines.join(""), series, frame)];
}

// A composite is a level bar over its span.
function drawDots({ series, points }, { share, pixel, height }) {
  return points.flatMap((point) => {
    const [from, to] = [series.start?.[point.index] ?? point.x, point.x].map(share);
    const y = pixel(point.y).toFixed(1);
    if (to < 0 || from > 1 || y < 0 || y > height) return [];
    if (from === to) return styled(svg("circle", { cx: percent(to), cy: y, r: 3 }), series);
    const bar = styled(svg("line", { x1: percent(Math.max(from, 0)), x2: percent(Math.min(to, 1)), y1: y, y2: y }), series);
    bar.classList.add("composite");
    return bar;
  });
}

// Each span is at least a column wide. A strip is a thin shade along the bottom.
function drawShade({ series }, frame) {
  const top = series.variant === "strip" ? frame.height - 6 : 0;
  let outline = "";
  let covered = 0;
  series.x.forEach((end, index) => {
    const from = Math.max(Math.floor(frame.share(series.start[index]) * COLUMNS), covered);
    const to = Math.min(Math.ceil(frame.share(end) * COLUMNS), COLUMNS);
    if (to > from) outline += `M${from},${top}H${to}V${frame.height}H${from}Z`;
    covered = Math.max(covered, to);
  });
  return [stretched(outline, series, frame)];
}

// A label that would run into the one before it goes a line lower.
function drawMarks({ series }, { share, height, width }) {
  const marks = Array.from(series.x, (x, index) => ({ at: share(x), text: series.notes[index] }));
  const lineEnds = [0, 0, 0];
  return marks.filter(({ at }) => at >= 0 && at <= 1).sort((a, b) => a.at - b.at).flatMap(({ at, text }) => {
    const rule = styled(svg("line", { x1: percent(at), x2: percent(at), y1: 0, y2: height }), series);
    const size = LETTER_PX * text.length + 4;
    const leftwards = at * width + size > width;
    const from = at * width - (leftwards ? size : 0);
    const line = lineEnds.findIndex((end) => end <= from);
    if (line < 0) return [rule];
    lineEnds[line] = from + size;
    const place = { x: percent(at), dx: leftwards ? -4 : 4, y: 13 + 14 * line, "text-anchor": leftwards ? "end" : "start" };
    return [rule, svg("text", place, [text])];
  });
}

function drawLevels({ series }, { pixel }) {
  return Array.from(series.y, (level) => styled(svg("line", { x1: 0, x2: "100%", y1: pixel(level), y2: pixel(level) }), series));
}

// A triangle at the edge stands for each value beyond it.
function drawOffScale({ series, points }, { share, pixel, height }) {
  if (series.kind === "band") return [];
  return points.flatMap((point) => {
    const [at, y] = [share(point.x), pixel(point.y)];
    if (at < 0 || at > 1 || (y >= 0 && y <= height)) return [];
    return svg("text", { class: "off-scale", x: percent(at), y: y < 0 ? 9 : height - 1 }, [y < 0 ? "▲" : "▼"]);
  });
}

const DRAW = { line: drawLine, steps: drawLine, band: drawBand, dots: drawDots, shade: drawShade, marks: drawMarks, levels: drawLevels };

function drawLane({ lane, traces, scale }, xTicks, share, width) {
  const frame = { share, width, pixel: scale.pixel, height: lane.height };
  const dotsLast = [...traces].sort((a, b) => (a.series.kind === "dots") - (b.series.kind === "dots"));
  const rule = (x1, y1, x2, y2) => svg("line", { class: "rule", x1, y1, x2, y2 });
  const area = svg("svg", { height: lane.height }, [
    ...xTicks.map(({ place }) => rule(percent(share(place)), 0, percent(share(place)), lane.height)),
    ...scale.ticks.flatMap(([value, text]) => {
      const y = scale.pixel(value);
      return [rule(0, y, "100%", y), svg("text", { x: -6, y: y + 4, "text-anchor": "end" }, [text])];
    }),
    ...dotsLast.flatMap((trace) => DRAW[trace.series.kind](trace, frame)),
    ...traces.flatMap((trace) => drawOffScale(trace, frame)),
  ]);
  return Object.assign(html("div", "lane", html("b", "", lane.title), area), { tabIndex: -1 });
}

function drawXAxis(ticks, share, width, title) {
  const labels = ticks.flatMap(({ place, lines }) =>
    lines.map((text, line) => {
      const overhang = (share(place) - 1) * width + (LETTER_PX * text.length) / 2;
      return svg("text", { x: percent(share(place)), dx: -Math.max(0, overhang - 8), y: 15 + 14 * line }, [text]);
    }),
  );
  const height = 6 + 14 * Math.max(0, ...ticks.map((tick) => tick.lines.length));
  return [svg("svg", { class: "ticks", height }, labels), html("div", "axis-title", title ?? "")];
}

// The inverse of `_packed` in report/charts.py.
async function unpacked({ decimals, steps }) {
  const bytes = Uint8Array.from(atob(steps), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const differences = new Float64Array(await new Response(stream).arrayBuffer());
  let sum = 0;
  return differences.map((step) => (Number.isFinite(step) ? (sum += step) / 10 ** decimals : NaN));
}

// The x range of a chart that states none.
function rangeOfAll(chart) {
  const places = chart.lanes.flatMap((lane) => lane.series.flatMap((series) => [...series.x]));
  const [low, high] = [Math.min(...places), Math.max(...places)];
  const margin = 0.04 * (high - low) || 1;
  return [low - margin, high + margin];
}

// ---- The element

customElements.define("softgauge-chart", class extends HTMLElement {
  static observedAttributes = ["data-chart"];
  // The names and the groups of series that are switched off.
  switchedOff = new Set();
  // The x range to show in place of the chart's own, or null.
  zoom = null;
  // In pixels. It is a guess until the element is laid out.
  width = 600;
  // These three outlast a redraw, which may come during a drag or under a resting pointer.
  drawing = html("div", "drawing");
  legend = html("div", "chart-legend");
  tooltip = html("div", "tooltip");

  constructor() {
    super();
    this.drawing.onpointermove = (event) => this.showTooltip(event);
    this.drawing.onpointerleave = (event) => {
      this.hiding = setTimeout(() => this.tooltip.replaceChildren(), event.pointerType === "mouse" ? 0 : TOUCH_TOOLTIP_MS);
    };
    this.drawing.onpointercancel = () => this.tooltip.replaceChildren();
    this.drawing.onpointerdown = (event) => {
      this.showTooltip(event);
      if (this.closest(".draggable") && event.isPrimary && !event.button && this.lanes.length) this.startDrag(event);
    };
    // Asking for the width at each draw would lay out a page of 400 charts 400 times.
    new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width === this.width) return;
      this.width = contentRect.width;
      if (this.chart) this.draw();
    }).observe(this);
  }

  attributeChangedCallback(_name, _old, json) {
    this.drawn = this.unpackAndDraw(json);
  }

  async unpackAndDraw(json) {
    const chart = JSON.parse(json);
    for (const series of chart.lanes.flatMap((lane) => lane.series)) {
      for (const name in series) if (series[name]?.steps) series[name] = await unpacked(series[name]);
    }
    if (json === this.dataset.chart) this.draw(chart);
  }

  draw(chart = this.chart) {
    const range = this.zoom ?? chart.range ?? rangeOfAll(chart);
    const share = (place) => (place - range[0]) / (range[1] - range[0]);
    const isOn = (series) => !this.switchedOff.has(series.name) && !this.switchedOff.has(series.group);
    const lanes = chart.lanes.map((lane) => {
      const traces = lane.series.filter(isOn).map((series) => traceOf(series, range, chart.time));
      return { lane, traces, scale: yScale(lane, traces, range) };
    });
    const gutter = 10 + LETTER_PX * Math.max(4, ...lanes.flatMap(({ scale }) => scale.ticks.map(([, text]) => text.length)));
    const width = this.width - gutter;
    // The widest label is a date. At most nine of them still fit on paper.
    const count = clamp(width / (12 * LETTER_PX), 2.5, 9);
    const axis = chart.time ? timeAxis(chart.time, range, count) : numberAxis(chart, range, count);
    Object.assign(this, { chart, range, share, lanes, axis });
    this.drawing.style.paddingLeft = this.legend.style.paddingLeft = `${gutter}px`;
    this.drawing.replaceChildren(...lanes.map((lane) => drawLane(lane, axis.ticks, share, width)), ...drawXAxis(axis.ticks, share, width, chart.title));
    this.drawLegend();
    if (!this.contains(this.drawing)) this.replaceChildren(this.drawing, this.legend, this.tooltip);
  }

  // A button for each name, which hides or shows the series of that name.
  drawLegend() {
    const named = this.chart.lanes.flatMap((lane) => lane.series).filter((series) => series.name && (series.x.length || series.kind === "levels") && !this.switchedOff.has(series.group));
    const byName = new Map(named.map((series) => [series.name, series]));
    const key = JSON.stringify([...byName.keys()]);
    // Unchanged buttons stay, and keep the focus.
    if (key === this.legendKey) return;
    this.legendKey = key;
    this.legend.replaceChildren(...Array.from(byName, ([name, series]) => {
      const button = Object.assign(html("button", "", styled(html("i", ""), series), name), { type: "button", role: "switch" });
      button.firstChild.classList.toggle("composite", series.kind === "dots" && series.x.every((end, index) => series.start?.[index] < end));
      button.ariaChecked = !this.switchedOff.has(name);
      button.onclick = () => {
        if (!this.switchedOff.delete(name)) this.switchedOff.add(name);
        button.ariaChecked = !this.switchedOff.has(name);
        this.draw();
      };
      return button;
    }));
  }

  // Shows the point nearest to the pointer and, over time, what every other series read there.
  showTooltip(event) {
    clearTimeout(this.hiding);
    const boxes = [...this.querySelectorAll(".lane > svg")].map((area) => area.getBoundingClientRect());
    const candidates = this.lanes.flatMap(({ lane, traces, scale }, number) =>
      traces.flatMap(({ series, points }) => {
        const box = boxes[number];
        const across = (point) => box.left + this.share(point.x) * box.width - event.clientX;
        const down = (point) => box.top + clamp(scale.pixel(point.y), 0, box.height) - event.clientY;
        const distance = (point) => Math.hypot(across(point), this.chart.time ? down(point) / 20 : down(point));
        const point = nearest(points, distance);
        return point && Math.abs(across(point)) < 20 ? [{ lane, scale, series, points, point, distance: distance(point) }] : [];
      }),
    );
    const closest = nearest(candidates, (candidate) => candidate.distance);
    if (!closest) return this.tooltip.replaceChildren();
    const apart = (point) => Math.abs(this.share(point.x) - this.share(closest.point.x)) * boxes[0].width;
    const lines = (this.chart.time ? candidates : [closest]).flatMap(({ lane, scale, series, points, point }) => {
      if (series !== closest.series) point = nearest(points, apart);
      if (series.kind === "dots" && apart(point) > 1) return [];
      const values = new Set([series.y, series.upper ?? series.y].map((column) => scale.describe(column[point.index])));
      return [`${series.name || lane.title}: ${[...values].join(" to ")}`, series.notes?.[point.index] ?? ""];
    });
    this.tooltip.replaceChildren(...[this.axis.describe(closest.point.x), ...lines].map((line) => html("div", "", line)));
    const box = this.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const { offsetWidth, offsetHeight } = this.tooltip;
    this.tooltip.style.left = `${Math.max(0, x + 14 + offsetWidth > box.width ? x - 14 - offsetWidth : x + 14)}px`;
    this.tooltip.style.top = `${Math.max(0, y - 10 - offsetHeight)}px`;
  }

  // For a mouse and a finger alike.
  startDrag(down) {
    const area = this.querySelector(".lane > svg").getBoundingClientRect();
    const ends = (event) => [down.clientX, event.clientX].map((x) => clamp(x, area.left, area.right)).sort(ascending);
    const mark = html("div", "chosen");
    this.drawing.setPointerCapture(down.pointerId);
    this.onpointermove = (event) => {
      const [from, to] = ends(event);
      Object.assign(mark.style, { left: `${from - this.getBoundingClientRect().left}px`, width: `${to - from}px` });
      this.append(mark);
    };
    this.onpointerup = this.onpointercancel = (event) => {
      this.onpointermove = this.onpointerup = this.onpointercancel = null;
      mark.remove();
      const [from, to] = ends(event);
      if (event.type !== "pointerup" || to - from < LEAST_DRAG_PX) return;
      this.tooltip.replaceChildren();
      this.dispatchEvent(new CustomEvent("dragged", { bubbles: true, detail: [from, to].map((x) => (x - area.left) / area.width) }));
    };
  }
});
