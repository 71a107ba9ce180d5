// The panels that show one sensor's status.
import { badgeOf, beyond, byId, correctable, dayAndTime, decimalsFor, duration, element, fixed, sentence, showClock, withYear } from "./common.js";

const INPUT_TROUBLE = { missing: "bad", "no data": "bad", frozen: "uncertain", "out of range": "uncertain", "out of step": "uncertain", jumped: "uncertain" };
const UNITS = { percent_solids: "% solids", pulp_sg: "pulp SG", "kg/m3": "kg/m³" };
const drawn = new Map();

// Only when the data has changed: a button that is replaced under a finger loses the press.
export function fill(id, data, make) {
  const key = JSON.stringify(data);
  if (drawn.get(id) !== key) byId(id).replaceChildren(...data.flatMap(make));
  drawn.set(id, key);
}

const write = (id, text) => (byId(id).textContent = text);
const cell = (className, ...content) => element("td", className, ...content);
const button = (label, onclick) => Object.assign(element("button", "", label), { onclick });
const dated = (iso, status) => (iso.slice(0, 4) === (status.time ?? status.now).slice(0, 4) ? dayAndTime(iso) : withYear(iso));

export function showNow(status) {
  const decimals = decimalsFor(status.typical);
  const known = status.estimate != null;
  const bias = known ? status.estimate - status.uncorrected : null;
  const old = status.behind_s > 0;
  const badge = badgeOf(status);
  byId("now").className = `panel ${old && status.replay ? "replay" : status.quality}`;
  write("name", status.name);
  const about = [status.target !== status.name && status.target, status.ahead_s && `in ${duration(status.ahead_s)}`];
  write("target", about.filter(Boolean).join(" "));
  write("expression", status.calculated ?? "");
  write("present", fixed(known ? status.present : null, decimals));
  write("forecast-for", known && status.forecast_for ? dayAndTime(status.forecast_for) : "–");
  byId("present-box").hidden = byId("for-box").hidden = !status.ahead_s;
  byId("bias-box").hidden = !correctable(status);
  write("value", fixed(status.estimate, decimals));
  write("unit", status.unit);
  const range = `${fixed(status.lower, decimals)} to ${fixed(status.upper, decimals)}`;
  write("interval", known ? (status.level ? `${range} (${+(status.level * 100).toFixed(1)}% interval)` : "") : "No estimate");
  write("quality", badge);
  write("reason", status.reason === "ok" ? "" : status.reason);
  write("bias", Math.abs(bias) < 1e-9 && known ? "none" : `${bias > 0 ? "+" : ""}${fixed(bias, decimals + 1)}`);
  write("rate", `${fixed(status.dry_tph, 1)} t/h`);
  for (const side of ["low", "high"]) {
    const [box, probability] = [byId(`${side}-box`), status[`${side}_probability`]];
    box.hidden = !(side in status.limits);
    box.firstChild.textContent = `Chance ${beyond(side, status.limits[side])}`;
    box.lastChild.textContent = known && probability != null ? `${Math.round(100 * probability)}%` : "–";
  }
  const withDay = status.time && (old || status.quality === "bad");
  write("as-of", withDay ? dayAndTime(status.time) : (status.time?.slice(11, 19) ?? "–"));
  showClock(status);
  byId("totals-panel").hidden = !status.totalled;
  byId("rate-box").hidden = byId("lab-unit").hidden = !status.density_unit;
  document.title = `${status.name} · ${known && !old ? `${fixed(status.estimate, decimals)} ${status.unit}` : badge} · softgauge`;
}

export function showWarnings({ name, warnings }) {
  byId("warning-form").hidden = !warnings.length;
  byId("warning-form").classList.toggle("acknowledged", warnings.every((warning) => warning.acknowledged_at));
  fill("warnings", warnings.map((warning) => ({ ...warning, name })), (warning) =>
    element("p", "",
      `Warning since ${dayAndTime(warning.raised_at)}: ${name} may go ${beyond(warning.side, warning.limit)}.`,
      warning.cleared_at ? ` It cleared ${dayAndTime(warning.cleared_at)}.` : "",
      warning.acknowledged_at ? ` Acknowledged by ${warning.who}.` : ""));
}

export function showInputs({ inputs }) {
  const troubled = (input) => Number(input.health in INPUT_TROUBLE);
  fill("inputs", [...inputs].sort((a, b) => troubled(b) - troubled(a)), (input) =>
    element("tr", "",
      cell("", input.tag, element("small", "", input.fault ?? "")),
      cell("number", input.value == null ? "–" : `${Math.abs(input.value) < 1e4 ? input.value.toPrecision(4) : +input.value.toPrecision(6)} ${input.unit}`),
      cell("number", `${Math.round(input.importance * 100)}%`),
      cell(INPUT_TROUBLE[input.health], input.health)));
}

export function showTotals({ totals, now, proven, calculated, level }) {
  write("totals-title", calculated ? "Totals" : "Dry tonnes");
  write("totals-unit", calculated ? `Total ${totals[0]?.unit ?? ""}` : "Tonnes");
  const running = totals.filter((total) => Date.parse(now) <= Date.parse(total.end));
  const named = totals.map((total) => {
    const previous = running.some((each) => each.kind === total.kind && each.start === total.end);
    return { ...total, name: sentence(`${running.includes(total) ? "this " : previous ? "previous " : ""}${total.kind}`) };
  });
  fill("totals", named, ({ name, ...total }) => {
    const tonnes = (value, digits = 1) => value?.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
    const style = (part) => (part > 0.05 * (total.measured_s + total.uncertain_s + total.unmeasured_s) ? "small uncertain" : "small");
    const interval = total.lower == null ? "" : `${tonnes(total.lower, 0)} to ${tonnes(total.upper, 0)}`;
    return element("tr", "",
      cell("", name, element("small", "", `from ${dayAndTime(total.start)}`)),
      cell("number", element("strong", "", tonnes(total.tonnes) ?? "–"), element("small", "", interval)),
      cell("number",
        element("div", "small", `${tonnes(total.measured_tonnes)} ${total.unit} good`),
        element("div", style(total.uncertain_s), `${tonnes(total.uncertain_tonnes)} ${total.unit} uncertain`),
        element("div", style(total.unmeasured_s), `${duration(total.unmeasured_s)} unknown`)));
  });
  const bases = [...new Set(totals.flatMap((total) => total.basis))];
  const source = !level ? "Measured" : `Estimated${proven ? "" : " by a sensor with no proven skill"}`;
  write("basis", bases.length ? `${(calculated ? String : sentence)(bases.join("; and "))}. ${source}. Unknown time is not in the total.` : "");
}

export function showLabs(status, actions, until) {
  const decimals = decimalsFor(status.typical);
  write("sample-now", status.sample_now ? `A sample now would teach the most: ${status.sample_now}.` : "");
  write("labs-title", status.metered ? "Against the meter" : "Lab results");
  byId("lab-form").hidden = byId("labs-table").hidden = byId("maintenance-effect").hidden = status.metered;
  byId("sample-now").hidden = !status.sample_now;
  write("in-service", `${status.in_service.verdict} ${status.in_service.next_step}`);
  byId("labs-older").disabled = !status.older_labs;
  byId("labs-newest").disabled = !until;
  byId("labs-paging").hidden = !status.older_labs && !until;
  fill("labs", status.labs.map((lab) => ({ ...lab, sensor: status.name, when: dated(lab.sampled_at, status) })), (lab) => {
    const buttons = Object.entries(lab.status === "withdrawn" ? {} : actions).filter(([label]) => label !== "Confirm" || lab.doubted).map(([label, act]) =>
      button(label, () => act(lab)));
    const earlier = lab.trail.filter((change) => change.value != null && change.value !== lab.value);
    const { who, kind } = lab.trail.at(-1);
    const remarks = [
      lab.span !== "0s" && `${lab.span} composite`,
      lab.typed_unit && `entered as ${lab.typed} ${UNITS[lab.typed_unit]}`,
      earlier.length && `was ${earlier.map((change) => +change.value.toPrecision(6)).join(", ")}`,
      lab.status === "cleared" && "from before the last maintenance",
      lab.status === "rejected" && lab.rejection,
      lab.doubted && lab.status !== "rejected" && "far from the estimate",
      who && `${kind === "confirmation" ? "confirmed " : ""}by ${who}`,
    ].filter(Boolean);
    return element("tr", lab.status,
      cell("", lab.when),
      cell("number", fixed(lab.value, decimals)),
      cell("number", fixed(lab.estimate, decimals)),
      cell(lab.status === "rejected" || lab.doubted ? "uncertain" : "", lab.status),
      cell("why", remarks.join("; ")),
      cell("actions", ...buttons));
  });
}

export function showUpkeep(status, withdraw) {
  const { events, sensor, challenger, previous, rolled_back: rolledBack, retraining } = status;
  fill("events", events.map((event) => ({ ...event, when: dated(event.at, status) })), (event) =>
    element("li", "",
      element("span", "", `${event.when} · ${event.note || event.kind}`, element("span", "small", event.who && ` · ${event.who}`)),
      element("span", "actions", event.kind === "maintenance" ? button("Withdraw", () => withdraw(event)) : "")));
  write("model", `Sensor ${sensor.id} (${sensor.recipe}). When it was fitted: ${sensor.verdict}`);
  const [retrain, putIn, rollBack] = byId("sensor-form").querySelectorAll("button");
  retrain.disabled = retraining?.state === "running";
  putIn.hidden = !challenger || retrain.disabled;
  rollBack.hidden = !previous;
  rollBack.textContent = rolledBack ? "Undo the rollback…" : "Roll back…";
  const news = { running: "A challenger is being fitted. That takes minutes, and the sensor goes on.", done: "The challenger is ready. ", failed: "" };
  write("retraining", retraining && (challenger || retraining.state !== "done") ? news[retraining.state] + retraining.message : "");
  byId("retraining").className = retraining?.state === "failed" ? "bad" : "";
}

export function showComparison({ id, recipe, verdict, comparison }, inService) {
  const { header = [], rows = [], title } = comparison.table ?? {};
  const row = (tag, cells) => element("tr", "", ...cells.slice(0, 3).map((text, index) => element(tag, index ? "number" : "", text)));
  write("swap-verdict", comparison.verdict);
  write("swap-basis", title ? `${sentence(title)}. From ${dayAndTime(comparison.since)}; neither sensor had learned from them.` : "");
  byId("swap-table").replaceChildren(...(title ? [row("th", header), ...rows.map((cells) => row("td", [sentence(cells[0]), ...cells.slice(1)]))] : []));
  write("swap-model", `Sensor ${id} (${recipe}) would replace ${inService}. When it was fitted: ${verdict}`);
  write("swap-submit", `Put in ${id}`);
  byId("swap-form").hidden = false;
  byId("swap-form").scrollIntoView({ block: "nearest" });
}
