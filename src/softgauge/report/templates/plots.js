// Draws each figure from the JSON that follows its place on the page.
const AXIS = { gridcolor: "#edf0f3", linecolor: "#b9c2cc", zeroline: false, automargin: true, title: { standoff: 8 } };
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#414d5a" },
    margin: { l: 50, r: 30, t: 30, b: 40 },
    legend: { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top", bgcolor: "rgba(0,0,0,0)" },
    hovermode: "closest",
    // On a touch screen a drag has to scroll the page, until the reader picks the zoom tool.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: AXIS,
    yaxis: { ...AXIS, exponentformat: "none" },
  },
};
const CONFIG = { responsive: true, displaylogo: false, showTips: false, doubleClick: "reset", modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };

async function draw(plot) {
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  const timed = layout.meta?.spans;
  if (timed) {
    for (const trace of data.filter((each) => each.hoverinfo !== "skip")) {
      trace.customdata = trace.x.map((place) => hoverText(layout.meta, place));
      trace.hovertemplate = "%{customdata}<br>%{fullData.name}: %{y}<extra></extra>";
    }
  }
  if (layout.annotations) layout.margin = { t: 50, ...layout.margin };
  await Plotly.newPlot(plot, data, { template: TEMPLATE, ...layout }, CONFIG);
  if (timed) await followTime(plot);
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

// The y range that holds what is drawn between two places. A moment of very wide interval may run off it.
function rangeInView(plot, [left, right]) {
  const ends = plot.data.filter((trace) => trace.visible ?? true).flatMap((trace) => {
    const ys = trace.y.filter((y, i) => y !== null && trace.x[i] >= left && trace.x[i] <= right).sort((a, b) => a - b);
    const cut = trace.fill ? Math.floor(0.01 * ys.length) : 0;
    return ys.length ? [ys.at(cut), ys.at(-1 - cut)] : [];
  });
  ends.push(...(plot.layout.shapes ?? []).filter((shape) => shape.xref === "paper").map((level) => level.y0));
  const low = Math.min(...ends), high = Math.max(...ends), margin = 0.05 * (high - low);
  return high > low ? { "yaxis.range": [low - margin, high + margin] } : {};
}

async function followTime(plot) {
  const { meta } = plot.layout, figure = plot.closest("figure");
  const buttons = figure?.querySelectorAll("button[data-view]") ?? [];
  const ticks = (range) => timeTicks(meta, range, plot.clientWidth - 90);
  const show = (range) => Plotly.relayout(plot, { "xaxis.range": [...range], ...rangeInView(plot, range), ...ticks(range) });
  plot.on("plotly_relayout", (change) => {
    const range = plot.layout.xaxis.range;
    for (const button of buttons) button.ariaPressed = String(meta.views[button.dataset.view]) === String(range);
    if (change["yaxis.autorange"]) show(range);
    else if (!change["xaxis.tickvals"]) Plotly.relayout(plot, ticks(range));
  });
  for (const button of buttons) button.onclick = () => show(meta.views[button.dataset.view]);
  figure?.querySelector("input[data-lab]")?.addEventListener("change", async ({ target }) => {
    const hidden = target.checked ? "alone" : "with lab";
    await Plotly.restyle(plot, { visible: plot.data.map((trace) => trace.meta !== hidden) });
    show(plot.layout.xaxis.range);
  });
  await show(plot.layout.xaxis.range);
}

Promise.all([...document.querySelectorAll(".plot")].map(draw)).then(() => (document.body.dataset.drawn = "yes"));
