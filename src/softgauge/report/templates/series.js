// Long series are kept whole, and cut down to the points that the present zoom can show.
const BUCKETS = 1000;

async function unpack({ decimals, steps }) {
  const bytes = Uint8Array.from(atob(steps), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const values = new Float64Array(await new Response(stream).arrayBuffer());
  let sum = 0;
  return values.map((step) => (Number.isFinite(step) ? (sum += step) / 10 ** decimals : NaN));
}

async function unpackSeries(packed) {
  const series = {};
  for (const name in packed) series[name] = await unpack(packed[name]);
  return series;
}

// The unbroken pieces in view. Each is a list of [lowest, highest] indexes, one pair for each bucket of time.
function piecesInView({ x, y, upper = y }, [left, right]) {
  const pieces = [], width = (right - left) / BUCKETS;
  let piece = null, bucket = null;
  for (let i = 0; i < x.length && !(x[i - 1] > right); i++) {
    if (x[i + 1] < left) continue;
    if (Number.isNaN(y[i])) {
      piece = null;
      continue;
    }
    if (!piece) pieces.push((piece = []));
    const now = Math.floor((x[i] - left) / width), pair = piece.at(-1);
    if (!pair || now !== bucket) piece.push([i, i]);
    else {
      if (y[i] < y[pair[0]]) pair[0] = i;
      if (upper[i] > upper[pair[1]]) pair[1] = i;
    }
    bucket = now;
  }
  return pieces;
}

// Plotly's x and y, and whether each point stands alone, with no line to show it.
function pointsInView(series, range) {
  const { x, y, upper } = series, points = [];
  for (const piece of piecesInView(series, range)) {
    if (upper) {
      const outline = [piece.map(([low]) => [x[low], y[low]]), piece.map(([, high]) => [x[high], upper[high]]).reverse()];
      points.push(...outline.flat());
    } else {
      const kept = [...new Set(piece.flat())].sort((a, b) => a - b);
      points.push(...kept.map((i) => [x[i], y[i], kept.length === 1]));
    }
    points.push([points.at(-1)[0], null]);
  }
  return { x: points.map((each) => each[0]), y: points.map((each) => each[1]), alone: points.map((each) => each[2]) };
}

// The y range for these traces, leaving out the few values so far from the rest that they would flatten it.
function usualRange(traces, [left, right], levels) {
  const columns = traces
    .map(({ x, y }) => y.filter((value, i) => value !== null && x[i] >= left && x[i] <= right).sort((a, b) => a - b))
    .filter((column) => column.length);
  const ends = columns.flatMap((column) => {
    const cut = column.length < 5 ? 0 : Math.ceil(0.02 * column.length);
    return [column.at(cut), column.at(-1 - cut)];
  });
  const bottom = Math.min(...ends, ...levels), top = Math.max(...ends, ...levels), reach = top - bottom || Infinity;
  const near = [...columns.flat().filter((value) => value >= bottom - reach && value <= top + reach), ...levels];
  if (!near.length) return [0, 1];
  const low = near.reduce((a, b) => Math.min(a, b)), high = near.reduce((a, b) => Math.max(a, b));
  const margin = 0.06 * (high - low) || 1;
  return [low - margin, high + margin];
}

// A triangle at the edge for each value beyond it.
function offScale(traces, [low, high], describe) {
  const inset = 0.02 * (high - low), marks = { x: [], y: [], text: [], marker: { symbol: [], color: token("red"), size: 9 } };
  for (const trace of traces.filter((each) => !each.fill)) {
    trace.y.forEach((value, i) => {
      if (value === null || (value >= low && value <= high)) return;
      marks.x.push(trace.x[i]);
      marks.y.push(value > high ? high - inset : low + inset);
      marks.text.push(`${describe(trace.x[i])}<br>${trace.name}: ${value}`);
      marks.marker.symbol.push(value > high ? "triangle-up" : "triangle-down");
    });
  }
  return { ...marks, mode: "markers", hoverinfo: "text", showlegend: false };
}
