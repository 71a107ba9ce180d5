// Keeps the page up to date, and says so loudly when it cannot.
import { alarmsOf, byId, dayAndTime, duration, element, linkTo, request, sensorPath } from "./common.js";
import { setUpForms } from "./forms.js";
import { levelOf, showOverview } from "./overview.js";
import { fill, showInputs, showLabs, showNow, showTotals, showUpkeep, showWarnings } from "./panels.js";
import { drawTrend } from "./trend.js";

const REFRESH_MS = 2000;
const OVERVIEW_MS = 10000;
const main = document.querySelector("main");
const page = { status: null, stale: false, hours: 8, labsUntil: "", refresh: () => refresh(true) };
const forms = setUpForms(page);
const get = async (path) => (await request(path)).json();
let trendDue = 0;
let overview = [];
let turn = 0;
let timer;

function showAlarms(alarms) {
  fill("alarms", alarms.filter(Boolean), ([level, text]) => element("p", level, text));
}

// The overview has no name, and lists the others itself.
function showSensors(sensors, shown) {
  const tabs = shown ? sensors.map((sensor) => [sensor.name, levelOf(sensor), sensor.name === shown]) : [];
  if (sensors.length > 1) tabs.unshift(["", "", !shown]);
  fill("sensors", tabs, ([name, level, current]) => {
    const link = Object.assign(linkTo(name), { className: level });
    if (current) link.setAttribute("aria-current", "page");
    return link;
  });
}

function showFrame(sensors, status) {
  Object.assign(page, { status, stale: false });
  main.hidden = !status.name;
  byId("overview").hidden = Boolean(status.name);
  document.body.classList.remove("stale");
  document.body.classList.toggle("read-only", Boolean(status.token?.read_only));
  byId("sign-out").hidden = !status.token;
  byId("sign-out").textContent = `Sign out${status.token?.read_only ? " (read only)" : ""}`;
  byId("sign-in").hidden = true;
  showSensors(sensors, status.name);
}

// Values and alarms come at every refresh, and the rest of the overview now and then.
function showAll(sensors, answer) {
  if (answer) {
    overview = answer.rows;
    showFrame(sensors, { name: "", token: answer.token });
    trendDue = Date.now() + OVERVIEW_MS;
  }
  byId("drift-form").hidden = byId("warning-form").hidden = true;
  showAlarms([]);
  showOverview(overview.map((row) => ({ ...row, ...sensors.find(({ name }) => name === row.name) })));
}

function show(sensors, status, trend) {
  const another = page.status?.name !== status.name;
  if (status.lab_span && page.status?.lab_span !== status.lab_span) forms.setUsualSpan(status.lab_span);
  if (another) forms.clear(status);
  showFrame(sensors, status);
  main.classList.toggle("calculated", Boolean(status.calculated));
  showAlarms([
    status.replay && ["replay", `Replay of ${dayAndTime(status.time)}, ${status.time.slice(0, 4)}. This is not the plant as it is now.`],
    status.behind_s && !status.replay && ["uncertain", `The samples are ${duration(status.behind_s)} behind. This is not the plant as it is now.`],
    ...alarmsOf(status),
    !status.proven && ["uncertain", status.calculated ? "It uses a sensor with no proven skill." : "This sensor has no proven skill. See Lab results and Upkeep."],
  ]);
  byId("drift-form").hidden = !status.drift.length;
  fill("drift", status.drift.length ? [status.drift] : [], (signs) => `Drift: ${signs.join("; ")}. Check the instruments, then retrain.`);
  for (const panel of [showNow, showWarnings, showTotals]) panel(status);
  if (!status.calculated) {
    showInputs(status);
    showUpkeep(status, forms.withdrawMaintenance);
    showLabs(status, forms.actions, page.labsUntil);
  }
  for (const button of byId("spans").children) button.setAttribute("aria-pressed", +button.dataset.hours === page.hours);
  if (trend) {
    drawTrend(trend, status);
    trendDue = Date.now() + (page.hours > 8 ? 30000 : 0);
  }
}

function startAfresh() {
  forms.forget();
  location.reload();
}

function showFailure(error) {
  const locked = error.status === 401;
  byId("sign-in").hidden = !locked;
  if (locked) {
    if (page.status) return startAfresh();
    return showAlarms([localStorage.getItem("softgauge-token") && ["uncertain", "That token is not the right one."]]);
  }
  page.stale = true;
  document.body.classList.add("stale");
  trendDue = 0;
  showAlarms([["bad", `${error.status ? error.message : "No connection to the service."} Nothing on this page is current.`]]);
  const unknown = { behind_s: 0, estimate: null, dry_tph: null, quality: "bad", reason: "no connection to the service" };
  if (page.status?.name) showNow({ ...page.status, ...unknown });
  else if (page.status) showOverview(overview.map((row) => ({ ...row, ...unknown })));
}

async function refresh(withTrend = false) {
  const mine = ++turn;
  clearTimeout(timer);
  try {
    const sensors = await get("sensors");
    const wanted = new URLSearchParams(location.hash.slice(1)).get("sensor");
    const { name } = sensors.find((each) => each.name === wanted) ?? (sensors.length > 1 ? { name: "" } : sensors[0]);
    if (name !== page.status?.name) page.labsUntil = "";
    if (withTrend || name !== page.status?.name) trendDue = 0;
    const due = Date.now() >= trendDue;
    if (name) {
      const [path, query] = [sensorPath(name), new URLSearchParams({ labs_until: page.labsUntil })];
      const [status, trend] = await Promise.all([get(`${path}?${query}`), due && get(`${path}/trend?hours=${page.hours}`)]);
      if (mine === turn) show(sensors, status, trend);
    } else {
      const answer = due && (await get("overview"));
      if (mine === turn) showAll(sensors, answer);
    }
  } catch (error) {
    if (mine === turn) showFailure(error);
  }
  if (mine === turn) timer = setTimeout(refresh, REFRESH_MS);
}

byId("spans").onclick = (event) => {
  page.hours = +event.target.dataset.hours || page.hours;
  page.refresh();
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  localStorage.setItem("softgauge-token", event.target.elements.token.value.replace(/[^ -~]/g, "?").trim());
  event.target.reset();
  page.refresh();
};
byId("sign-out").onclick = () => {
  localStorage.removeItem("softgauge-token");
  startAfresh();
};
addEventListener("hashchange", page.refresh);
refresh();
