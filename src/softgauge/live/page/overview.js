// The overview: a row for each sensor and calculated output, the worst first.
import { alarmsOf, badgeOf, beyond, byId, dayAndTime, decimalsFor, duration, element, fixed, linkTo, showClock } from "./common.js";

const [WIDTH, HEIGHT] = [100, 30];
// The worst first. An alarm is unseen until someone has acknowledged it.
const LEVELS = ["bad", "unseen", "uncertain", "good"];
const lines = new Map();

// Each is a level and a text.
function everyAlarm(row) {
  const warnings = row.warnings.map(({ side, limit, raised_at, cleared_at, acknowledged_at }) => [
    acknowledged_at ? "uncertain" : "unseen",
    `May go ${beyond(side, limit)}, since ${dayAndTime(raised_at)}${cleared_at ? "; cleared" : ""}${acknowledged_at ? "; acknowledged" : ""}.`,
  ]);
  return [
    ...warnings,
    row.drift.length && ["unseen", "It has drifted from the lab."],
    row.labs?.some((lab) => lab.doubted) && ["uncertain", "A result is doubted."],
    ...alarmsOf(row),
    row.unread && ["bad", "Its history cannot be read."],
    row.proven === false && ["uncertain", "No proven skill."],
  ].filter(Boolean);
}

const rankOf = (row) => Math.min(...[row.quality, ...everyAlarm(row).map(([level]) => level)].map((level) => LEVELS.indexOf(level)));
export const levelOf = (row) => LEVELS[rankOf(row)];

// The estimate alone sets the scale. The line is broken where there is none.
function sparkline({ points, start, first, end, step }) {
  const values = points.map(([, value]) => value).filter((value) => value != null);
  if (values.length < 2) return "";
  const [from, low] = [Math.max(start, first), Math.min(...values)];
  const range = Math.max(...values) - low || 1;
  const moves = points.map(([time, value], index) => {
    const before = points[index - 1];
    const joined = before?.[1] != null && time - before[0] <= 2 * step;
    return value == null ? "" : `${joined ? "L" : "M"}${(WIDTH * (time - from)) / (end - from)} ${HEIGHT * (1 - (value - low) / range)}`;
  });
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
  svg.setAttribute("preserveAspectRatio", "none");
  path.setAttribute("d", moves.join(""));
  svg.append(path);
  return element("div", "", svg, element("small", "", `last ${duration((end - from) / 1000)}`));
}

// All but the name.
function cells(row) {
  const decimals = decimalsFor(row.typical);
  const cell = (className, main, note) => element("td", className, main, element("small", "", note || ""));
  const lab = row.labs?.[0];
  const shift = row.totals?.find((total) => total.kind === "shift");
  const unknown = shift?.unmeasured_s ? `, ${duration(shift.unmeasured_s)} unknown` : "";
  const { rmse, count } = row.in_service ?? {};
  const reading = element("span", "", element("strong", "", fixed(row.estimate, decimals)), ` ${row.unit}`);
  return [
    cell("value", reading, row.estimate != null && row.lower < row.upper && `${fixed(row.lower, decimals)} to ${fixed(row.upper, decimals)}`),
    cell("state", element("span", `badge ${row.quality}`, badgeOf(row)), row.reason !== "ok" && row.reason),
    element("td", "spark", row.trend ? sparkline(row.trend) : ""),
    cell("error", rmse == null ? "" : fixed(rmse, decimals + 1), rmse != null && `RMSE on ${count} result${count === 1 ? "" : "s"}`),
    cell("result", lab ? fixed(lab.value, decimals) : "", lab && `${lab.status} · ${dayAndTime(lab.sampled_at)}`),
    cell("total", shift?.tonnes == null ? "" : `${fixed(shift.tonnes, 1)} ${shift.unit}`, shift?.tonnes != null && `since ${dayAndTime(shift.start)}${unknown}`),
    element("td", "alarms", ...everyAlarm(row).map(([level, text]) => element("div", level, text))),
  ];
}

// A row's link is made once: one that is replaced under a finger loses the press.
function lineOf(row) {
  if (!lines.has(row.name)) lines.set(row.name, element("tr", "", element("td", "name", linkTo(row.name), element("small", ""))));
  const line = lines.get(row.name);
  const [name, ...others] = line.children;
  const about = row.calculated?.split("; ")[0].replace(/^.*? = /, "") ?? (row.target === row.name ? "" : row.target);
  name.lastChild.textContent = `${about}${row.ahead_s ? ` in ${duration(row.ahead_s)}` : ""}`;
  for (const cell of others) cell.remove();
  line.append(...cells(row));
  line.className = levelOf(row);
  return line;
}

export function showOverview(rows) {
  const body = byId("overview-rows");
  const worstFirst = [...rows].sort((one, other) => rankOf(one) - rankOf(other)).map(lineOf);
  if (worstFirst.length !== body.rows.length || worstFirst.some((line, index) => line !== body.rows[index])) body.replaceChildren(...worstFirst);
  const troubled = rows.filter((row) => levelOf(row) !== "good").length;
  document.title = `${troubled ? `${troubled} to look at` : "All good"} · softgauge`;
  showClock(rows.find((row) => row.now) ?? {});
}
