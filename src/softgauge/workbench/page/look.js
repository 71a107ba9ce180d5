// The trends. The server draws each view, so a zoom fetches detail. The view is kept in the address.
import { afterChange, inTurn, post } from "./forms.js";
import { $, $$, ask, on, show } from "./parts.js";

const form = $("#view"), trend = $("#trend"), { start, end, drag } = form.elements;
let newest = 0;

// `left` and `right` are the new ends, in shares of the span between From and To.
async function draw(left = 0, right = 1) {
  const query = new URLSearchParams(new FormData(form)), mine = ++newest;
  trend.ariaBusy = "true";
  const reply = await ask(`/look/trend?${query}&${new URLSearchParams({ left, right })}`);
  if (mine !== newest) return;
  trend.ariaBusy = null;
  show($("#refused"), reply.ok ? "" : reply.text);
  if (!reply.ok) return;
  show(trend, reply.text);
  typeDrawnEnds();
  history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
}

function typeDrawnEnds() {
  ({ start: start.value, end: end.value } = $("[data-start]").dataset);
}

const change = (action, values) =>
  inTurn(async () => {
    const reply = await post(`/look/${action}`, Object.fromEntries(Object.entries(values).map(([name, value]) => [name, [`${value}`]])));
    if (reply.ok) await afterChange();
    else show($("#refused"), reply.text);
  });

const leaveOut = (dragged) => change("leave_out", { start: start.value, end: end.value, ...dragged });

async function showTag(tag) {
  $$("#shown input").find((box) => box.value === tag).checked = true;
  await draw();
  await $("softgauge-chart")?.drawn;
  const isOfTag = ({ textContent: title }) => title === tag || title.startsWith(`${tag} (`);
  const lane = $$(".lane > b").find(isOfTag)?.parentElement ?? $("#refused");
  lane.scrollIntoView({ block: "center" });
  lane.focus({ preventScroll: true });
}

function showAll() {
  start.value = end.value = "";
  draw();
}

on("click", "[data-move]", (button) => draw(...button.dataset.move.split(" ")));
on("click", "#all", showAll);
on("dblclick", "#trend", (_, event) => event.target.closest("button") || showAll());
on("click", "#leave-out", () => leaveOut({}));
on("click", "[name=span]", (button) => change("put_back", { span: button.value }));
on("change", "#shown input", () => draw());
on("click", "[data-trend]", (button) => showTag(button.dataset.trend));
document.addEventListener("redrawn", () => draw());

on("dragged", "#trend", (_, { detail: [left, right] }) => {
  typeDrawnEnds();
  if (drag.value === "zoom") draw(left, right);
  else leaveOut({ left, right });
});

const kept = new URLSearchParams(location.search);
start.value = kept.get("start") ?? "";
end.value = kept.get("end") ?? "";
draw();
