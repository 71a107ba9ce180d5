// Talking to the service, and building elements. Text always goes in as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export class Refusal extends Error {
  constructor(status, { detail, choices }) {
    // A malformed request is described for programmers, with its place first.
    const field = /^(?:body|query)\.(\w+)/.exec(detail)?.[1];
    super(field ? `That ${field.replace("_", " ")} cannot be used. Check it.` : (detail ?? "The service failed. Its log says why."));
    Object.assign(this, { status, choices });
  }
}

export async function request(path, { method = "GET", body, timeout = 8000 } = {}) {
  const token = localStorage.getItem("softgauge-token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const signal = AbortSignal.timeout(timeout);
  const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

export const sensorPath = (name) => `sensors/${encodeURIComponent(name)}`;

// Three or four significant figures of the usual value, so that the decimals do not dance.
export const decimalsFor = (typical) => Math.min(8, Math.max(0, (typical < 10 ? 3 : 2) - Math.floor(Math.log10(typical || 1))));

export const sentence = (text) => text[0].toUpperCase() + text.slice(1);

export const beyond = (side, limit) => `${side === "high" ? "above" : "below"} ${limit}`;

export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 60) return seconds ? `${Math.ceil(seconds)} s` : "none";
  if (minutes >= 2880) return `${Math.round(minutes / 1440)} days`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
}

export const fixed = (value, decimals) => (value == null ? "–" : value.toFixed(decimals));

// Times come in the plant's zone, and are shown as they come, wherever the browser is.
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
export const day = (iso) => `${+iso.slice(8, 10)}\u00a0${MONTHS[iso.slice(5, 7) - 1]}`;
export const dayAndTime = (iso) => `${day(iso)} ${iso.slice(11, 16)}`;
export const withYear = (iso) => `${dayAndTime(iso)}, ${iso.slice(0, 4)}`;

export const showClock = ({ now = "", zone }) => (byId("clock").textContent = now && `${now.slice(0, 10)} · ${zone ?? "plant time"}`);

export const linkTo = (name) => Object.assign(element("a", "", name || "Overview"), { href: `#${new URLSearchParams({ sensor: name })}` });

export const correctable = ({ metered, calculated }) => !metered && !calculated;

export const badgeOf = ({ behind_s, replay, quality }) => (behind_s > 0 ? (replay ? "replay" : "not current") : quality);

// Each is a level and a text. The list of sensors has all that this needs, so tabs are marked by the same rules.
export function alarmsOf(sensor) {
  return [
    sensor.storage && ["bad", `${sensor.storage} Estimates go on, but lab results cannot be saved.`],
    ...sensor.unwritten.map((fault) => ["bad", `Not written to the plant. ${fault}.`]),
    sensor.repeating_s && ["uncertain", `Every tag has repeated exactly for ${duration(sensor.repeating_s)}. Check that the controller and its link are running.`],
    ...[sensor.clock, sensor.reserve, sensor.lab_tag, sensor.version_problem].map((text) => text && ["uncertain", text]),
  ].filter(Boolean);
}
