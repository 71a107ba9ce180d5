// Draws each figure from the JSON that follows its place on the page.
const token = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const BY_TOUCH = matchMedia("(pointer: coarse)").matches;
const AXIS = { gridcolor: token("grid"), linecolor: token("edge"), zeroline: false, automargin: true, title: { standoff: 8, font: { size: 12 } } };
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: token("soft") },
    margin: { l: 40, r: 30, t: 30, b: 40 },
    legend: { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top", bgcolor: "transparent" },
    hovermode: "closest",
    // Plotly's own drag would keep a finger from scrolling the page.
    dragmode: BY_TOUCH ? false : "zoom",
    xaxis: AXIS,
    yaxis: { ...AXIS, exponentformat: "none" },
  },
};
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  doubleClick: "reset",
  displayModeBar: BY_TOUCH || innerWidth < 700 ? false : "hover",
  modeBarButtons: [["toImage"]],
};
const LEAST_DRAG = 8;

async function draw(plot) {
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  layout.template = TEMPLATE;
  if (layout.annotations) layout.margin = { t: 50, ...layout.margin };
  await (layout.meta?.spans ? drawOverTime(plot, data, layout) : Plotly.newPlot(plot, data, layout, CONFIG));
  plot.on("plotly_afterplot", () => makeScalable(plot));
  makeScalable(plot);
}

function makeScalable(plot) {
  for (const svg of plot.querySelectorAll(".main-svg")) {
    const [width, height] = ["width", "height"].map((name) => svg.getAttribute(name));
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    plot.style.setProperty("--shape", width / height);
  }
}

// The range of time is kept here, and everything that is drawn follows from it.
async function drawOverTime(plot, traces, layout) {
  const { meta } = layout, figure = plot.closest("figure");
  const series = await Promise.all(traces.map((trace) => unpackSeries(trace.packed)));
  const buttons = figure.querySelectorAll("button[data-view]"), lab = figure.querySelector("input[data-lab]");
  const describe = (place) => hoverText(meta, place);
  let range = layout.xaxis.range;

  function inView({ packed, ...trace }, number) {
    const { x, y, alone } = pointsInView(series[number], range);
    if (trace.fill) return { ...trace, x, y };
    const marker = { size: alone.map((each) => (each ? 3 : 0)), ...trace.marker };
    const hovertemplate = "%{customdata}<br>%{fullData.name}: %{y}<extra></extra>";
    return { ...trace, x, y, marker, customdata: x.map(describe), hovertemplate };
  }

  function show(next) {
    range = next;
    for (const button of buttons) button.ariaPressed = String(meta.views[button.dataset.view]) === String(range);
    const data = traces.map(inView), ticks = timeTicks(meta, range, plot.clientWidth - 90);
    const view = { ...layout, dragmode: false, xaxis: { ...layout.xaxis, range: [...range], ...ticks } };
    for (const [name, key] of [["y", "yaxis"], ["y2", "yaxis2"]].filter(([, key]) => key in layout)) {
      const own = data.filter((trace) => (trace.yaxis ?? "y") === name && (trace.visible ?? true) === true);
      const levels = layout.shapes.filter((shape) => shape.yref === name).map((level) => level.y0);
      view[key] = { ...layout[key], range: usualRange(own, range, levels) };
      data.push({ ...offScale(own, view[key].range, describe), yaxis: name });
    }
    return Plotly.react(plot, data, view, { ...CONFIG, doubleClick: false });
  }

  await show(range);
  plot.on("plotly_legendclick", ({ curveNumber }) => {
    const trace = traces[curveNumber];
    if (trace) trace.visible = trace.visible === "legendonly" ? true : "legendonly";
    show(range);
    return false;
  });
  plot.on("plotly_legenddoubleclick", () => false);
  onSidewaysDrag(plot, (from, to) => {
    const [left, right] = [from, to].map((share) => range[0] + share * (range[1] - range[0]));
    if (right - left >= meta.least_s) show([left, right]);
  });
  plot.addEventListener("dblclick", () => show(layout.xaxis.range));
  for (const button of buttons) button.onclick = () => show(meta.views[button.dataset.view]);
  for (const link of document.querySelectorAll("a[data-range]")) link.onclick = () => void show(link.dataset.range.split(",").map(Number));
  lab?.addEventListener("change", () => {
    for (const trace of traces) trace.visible = trace.meta !== (lab.checked ? "alone" : "with lab");
    show(range);
  });
}

// For a mouse and a finger alike. `chosen` gets the drag's ends as shares of the plotting area's width.
function onSidewaysDrag(plot, chosen) {
  const mark = Object.assign(document.createElement("div"), { className: "chosen" });
  let start = null;
  const ends = (event) => [start, event.clientX].sort((a, b) => a - b);
  const stop = () => ((start = null), mark.remove());
  plot.classList.add("timed");
  plot.addEventListener("pointerdown", (event) => {
    start = event.isPrimary && !event.button && event.target.matches(".nsewdrag") ? event.clientX : null;
  });
  addEventListener("pointermove", (event) => {
    if (start === null) return;
    const [from, to] = ends(event);
    Object.assign(mark.style, { left: `${from - plot.getBoundingClientRect().left}px`, width: `${to - from}px` });
    plot.append(mark);
  });
  addEventListener("pointerup", (event) => {
    if (start === null) return;
    const [from, to] = ends(event), area = plot.querySelector(".nsewdrag").getBoundingClientRect();
    stop();
    if (to - from >= LEAST_DRAG) chosen(...[from, to].map((at) => Math.min(Math.max((at - area.left) / area.width, 0), 1)));
  });
  addEventListener("pointercancel", stop);
}

Promise.all([...document.querySelectorAll(".plot")].map(draw)).then(() => (document.body.dataset.drawn = "yes"));
