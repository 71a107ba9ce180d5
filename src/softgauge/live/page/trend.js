// The operator's trend, as a chart: estimate, interval and lab results above, and the lab correction below.
import "./chart.js";
import { byId, correctable } from "./common.js";

// The columns of a point, and the ranks of its quality.
const [TIME, ESTIMATE, LOWER, UPPER, BIAS, QUALITY] = [0, 1, 2, 3, 4, 5];
const [UNCERTAIN, BAD] = [1, 2];
const SHORTEST_SPAN_MS = 20 * 60000;

// The points, with an empty one in each gap so that no line is drawn across it.
function withBreaks({ points, step }) {
  return points.flatMap((point, index) => (index && point[TIME] - points[index - 1][TIME] > 2 * step ? [[point[TIME]], point] : [point]));
}

// A series for each standing of grab samples and of composites. Only results that were applied stretch the scale.
function labSeries(labs) {
  const keyOf = ([, , standing, span]) => `${standing} ${span > 0}`;
  return [...new Set(labs.map(keyOf))].map((key) => {
    const sorted = labs.filter((lab) => keyOf(lab) === key).sort(([one], [other]) => one - other);
    const [, , standing, firstSpan] = sorted[0];
    return {
      kind: "dots",
      name: standing === "rejected" ? "rejected" : firstSpan ? "composite" : "lab result",
      colour: standing === "rejected" ? "red-ink" : "ink",
      variant: ["applied", "cleared"].includes(standing) ? standing : `${standing} unscaled`,
      x: sorted.map(([time]) => time),
      y: sorted.map(([, value]) => value),
      start: firstSpan ? sorted.map(([time, , , span]) => time - span) : null,
    };
  });
}

function qualityStrip({ points, step }, rank, name, colour) {
  const ends = points.filter((point) => point[QUALITY] === rank).map((point) => point[TIME]);
  return { kind: "shade", variant: "strip", name, colour, x: ends, start: ends.map((end) => end - step) };
}

// A forecast is drawn at the time that it is for, so the latest ones run on past now. The present value ends there.
function presentSeries(trend, status) {
  const points = withBreaks({ points: trend.present, step: trend.step });
  const [x, y] = [0, 1].map((index) => points.map((point) => point[index] ?? NaN));
  return [
    { kind: "line", name: status.metered ? "measured" : "estimate of the present", colour: "ink", x, y },
    { kind: "marks", name: "", colour: "ink", x: [trend.end], notes: ["now"] },
  ];
}

export function drawTrend(trend, status) {
  if (!trend.points.length) return byId("trend").draw({ lanes: [{ title: "No estimates yet", series: [], height: 260 }] });
  // A young history fills the width.
  const start = Math.max(trend.start, Math.min(trend.first - trend.step, trend.end - SHORTEST_SPAN_MS));
  const points = withBreaks(trend);
  const column = (index) => points.map((point) => point[index] ?? NaN);
  const ahead = status.ahead_s * 1000;
  const end = trend.end + ahead;
  const x = column(TIME).map((time) => time + ahead);
  const above = [
    { kind: "band", name: "interval", colour: "blue-ink", x, y: column(LOWER), upper: column(UPPER) },
    { kind: "line", name: ahead ? "forecast" : "estimate", colour: "blue-ink", x, y: column(ESTIMATE) },
    ...(ahead ? presentSeries(trend, status) : []),
    ...Object.values(status.limits).map((limit) => ({ kind: "levels", name: "limit", colour: "soft", variant: "dashed", x: [], y: [limit] })),
    ...labSeries(trend.labs),
    qualityStrip(trend, UNCERTAIN, "uncertain", "amber"),
    qualityStrip(trend, BAD, "bad", "red"),
    { kind: "marks", name: "", colour: "soft", x: trend.events.map(([time]) => time), notes: trend.events.map(([, kind]) => kind) },
  ];
  const below = [
    { kind: "levels", name: "", colour: "edge", x: [], y: [0] },
    { kind: "line", name: "", colour: "soft", x, y: column(BIAS) },
  ];
  // Without a least span, a steady value's last digits would fill the lane.
  const leastSpan = (status.typical || 1) / 100;
  byId("trend").draw({
    range: [start, end],
    time: { spans: [[start, end, start]], zone: status.zone },
    lanes: [
      { title: status.unit, series: above, height: correctable(status) ? 190 : 250, least_span: leastSpan },
      ...(correctable(status) ? [{ title: "Lab correction", series: below, height: 56, least_span: leastSpan }] : []),
    ],
  });
}
