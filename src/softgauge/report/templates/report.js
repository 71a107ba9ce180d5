// A report's controls, which follow chart.js in one script. A drag zooms a chart, and a double click undoes that.
//   data-range  on a button or a link: shows that x range of the chart in #trend
//   data-lab    on a checkbox: shows the series of the group "with lab" in place of the group "alone"
const charts = [...document.querySelectorAll("softgauge-chart")];
const trend = document.querySelector("#trend softgauge-chart");
const rangeButtons = [...document.querySelectorAll("button[data-range]")];
const labSwitch = document.querySelector("[data-lab]");
const rangeOf = (control) => control.dataset.range.split(",").map(Number);
const openingRange = (chart) => (chart === trend ? rangeOf(rangeButtons[0]) : null);

function zoomTo(chart, range) {
  chart.zoom = range;
  if (chart === trend) for (const button of rangeButtons) button.ariaPressed = String(rangeOf(button)) === String(range);
  if (chart.chart) chart.draw();
}

function applyLabSwitch() {
  trend.switchedOff.delete(labSwitch.checked ? "with lab" : "alone");
  trend.switchedOff.add(labSwitch.checked ? "alone" : "with lab");
  if (trend.chart) trend.draw();
}

// The browser renders the chart, with the page's styles, into an image of twice its size.
async function saveImage(chart) {
  const { width, height } = chart.getBoundingClientRect();
  const body = html("body", "", document.querySelector("style").cloneNode(true), html("div", "chart", ...chart.cloneNode(true).children));
  const page = svg("svg", { width, height }, [svg("foreignObject", { width, height }, [body])]);
  const image = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(page))}` });
  await image.decode();
  const canvas = Object.assign(document.createElement("canvas"), { width: 2 * width, height: 2 * height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  Object.assign(document.createElement("a"), { href: canvas.toDataURL(), download: "chart.png" }).click();
}

for (const chart of charts.filter((element) => element.closest("figure"))) {
  chart.classList.add("draggable");
  chart.addEventListener("dragged", ({ detail }) => {
    const [left, right] = detail.map((share) => chart.range[0] + share * (chart.range[1] - chart.range[0]));
    if (!chart.chart.time || right - left >= SECOND) zoomTo(chart, [left, right]);
  });
  chart.drawing.ondblclick = () => zoomTo(chart, openingRange(chart));
  chart.before(Object.assign(html("button", "save on-screen", "Save image"), { onclick: () => saveImage(chart) }));
  zoomTo(chart, openingRange(chart));
}
for (const control of document.querySelectorAll("[data-range]")) control.addEventListener("click", () => zoomTo(trend, rangeOf(control)));
if (labSwitch) {
  labSwitch.onchange = applyLabSwitch;
  applyLabSwitch();
}
Promise.all(charts.map((chart) => chart.drawn)).then(() => (document.body.dataset.drawn = "yes"));
