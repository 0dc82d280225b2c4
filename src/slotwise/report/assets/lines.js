// The general chart: series of points over an axis, with ranges, labels and marks such as a goal. Its data is
//
//   x, y:    {title, unit}, where the unit is seconds, count, share, or for x also label, whose values are texts
//   series:  [{name, style: line | points | bars | steps, tone, points: [{x, y, low?, high?, label?}]}]
//   marks?:  [{axis: x | y, at, label}]

const WRITERS = {
  seconds: duration,
  count: (value) => value.toLocaleString("en", Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 }),
  share: (value) => `${(100 * value).toFixed(1)}%`,
  label: String,
};
const ROUND_TIMES = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, ...[1, 2, 3, 6, 12].map((hours) => hours * 3600)];
const LOG_TIMES = [0, 10, 60, 600, 3600, 4 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400];
const LINES_HEIGHT = 320, TREND_HEIGHT = 230, LETTER_WIDTH = 6.4, LABEL_HEIGHT = 16;

// An axis that holds the `values`, and the place of a value on it.
function scaleOf({ title, unit }, values, { fromZero, mayBeLog, marked = [], ticks }) {
  const titled = (text) => ({ title: { text: plain(text), font: { size: 12 }, standoff: 8 } });
  if (unit === "label") {
    const names = [...new Set(values)], every = Math.ceil(names.length / ticks);
    const shown = names.filter((_, index) => index % every === 0), place = (name) => names.indexOf(name);
    const look = { tickvals: shown.map(place), ticktext: shown.map((name) => label(String(name))), showgrid: false };
    return { place, title, axis: axis({ ...titled(title), ...look, range: [-0.6, names.length - 0.4] }) };
  }
  const most = Math.max(0, ...values) || 1, positive = values.filter((value) => value > 0).sort((a, b) => a - b);
  // Waits span orders of magnitude, and may be 0. A goal must not be pressed against the axis.
  const isCrowded = most > 30 * positive[positive.length >> 2] || marked.some((at) => most > 5 * at);
  const isLog = mayBeLog && unit === "seconds" && most > 1800 && isCrowded;
  const knee = Math.max(positive[0], most / 1000, 30);
  const place = isLog ? (value) => Math.log1p(Math.max(value, 0) / knee) : (value) => value;
  const [from, to] = [place(Math.min(...values, fromZero ? 0 : most)), place(most)], room = (to - from || to) * 0.06;
  const look = { range: [fromZero === "exactly" && !from ? 0 : from - room, to + room], nticks: ticks + 1, tickangle: 0 };
  if (unit === "seconds") {
    const step = ROUND_TIMES.find((time) => time * ticks >= most) ?? 86400 * Math.ceil(most / ticks / 86400);
    const times = isLog
      ? LOG_TIMES.filter((time) => !time || time >= knee / 2)
      : Array.from({ length: ticks + 1 }, (_, index) => index * step);
    Object.assign(look, { tickvals: times.map(place), ticktext: times.map(roundDuration) });
  } else {
    look.tickformat = unit === "share" ? ".1~%" : most >= 10_000 ? "~s" : ",~r";
    look.labelalias = { "0k": "0", "0M": "0", "0G": "0" };
  }
  return { place, title: title + (isLog ? " (log scale)" : ""), axis: axis({ ...titled(title), ...look }) };
}

function pointLines({ x, y }, name, point) {
  const write = WRITERS[y.unit], hasRange = point.low != null && point.high != null && point.low !== point.high;
  const range = hasRange ? ` (${write(point.low)} to ${write(point.high)})` : "";
  const where = x.unit === "label" ? String(point.x) : `${x.title}: ${WRITERS[x.unit](point.x)}`;
  return [point.label || name, where, `${y.title}: ${write(point.y)}${range}`].filter(Boolean);
}

const wrapped = (line) => line.match(/\S.{0,40}(?= |$)|\S{41}/gs) ?? [];

async function lines(plot, data) {
  const marks = data.marks ?? [];
  const series = data.series.map((each) => ({ ...each, points: each.points.filter(({ y }) => y != null) }));
  const points = series.flatMap((each) => each.points), hasBars = series.some(({ style }) => style === "bars");
  const marked = (name) => marks.filter((mark) => mark.axis === name).map(({ at }) => at);
  const across = scaleOf(data.x, [...data.series.flatMap((each) => each.points.map(({ x }) => x)), ...marked("x")], {
    ticks: Math.max(3, Math.floor(widthOf(plot) / 80)),
  });
  const heights = points.flatMap(({ y, low, high }) => [y, low ?? y, high ?? y]);
  const up = scaleOf(data.y, [...heights, ...marked("y")], {
    fromZero: hasBars ? "exactly" : true, mayBeLog: !hasBars, marked: marked("y"), ticks: 6,
  });
  const untoned = series.filter(({ tone }) => !tone);
  const hasAccent = series.some(({ tone }) => tone === "accent");
  const traces = series.map((each, index) => {
    const color = each.tone ? colour(each.tone === "quiet" ? "reference" : each.tone) : nthColour(untoned.indexOf(each) + hasAccent);
    const beyond = (end) => each.points.map((point) => Math.abs(up.place(point[end] ?? point.y) - up.place(point.y)));
    const hasRanges = each.points.some(({ low, high }) => (low ?? high) != null);
    const isDense = each.points.length > 60;
    return {
      type: each.style === "bars" ? "bar" : "scatter",
      mode: each.style === "points" ? "markers" : isDense ? "lines" : "lines+markers",
      key: { name: each.name, colour: color },
      legendgroup: `${index}`,
      x: each.points.map(({ x }) => across.place(x)),
      y: each.points.map(({ y }) => up.place(y)),
      marker: { color, size: each.style === "points" ? 9 : 6 },
      line: { color, width: 2, shape: each.style === "steps" ? "hv" : "linear" },
      error_y: {
        visible: hasRanges, array: beyond("high"), arrayminus: beyond("low"), thickness: 1.2, width: 0,
        color: `${each.style === "bars" ? colour("ink") : color}99`,
      },
      hovertext: each.points.map((point) => pointLines(data, each.name, point).flatMap(wrapped).map(plain).join("<br>")),
      hoverinfo: "text",
    };
  });
  const placeOf = ({ axis: name, at }) => ({ x: across, y: up })[name].place(at);
  const layout = {
    height: data.x.unit === "label" ? TREND_HEIGHT : LINES_HEIGHT,
    hovermode: "closest",
    dragmode: false,
    xaxis: across.axis,
    yaxis: { ...up.axis, title: undefined },
    shapes: marks.map((mark) => {
      const [own, other] = mark.axis === "x" ? "xy" : "yx";
      const ends = {
        [`${own}0`]: placeOf(mark), [`${own}1`]: placeOf(mark), [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1,
      };
      return { type: "line", opacity: 0.7, line: { color: colour("ink"), width: 1.2, dash: "dash" }, ...ends };
    }),
  };
  const drawn = draw(plot, up.title, traces, layout);
  const labels = [
    ...marks.map((mark) => ({
      text: mark.label,
      x: mark.axis === "x" ? placeOf(mark) : across.axis.range[1],
      y: mark.axis === "y" ? placeOf(mark) : up.axis.range[1],
      color: colour("ink"),
      isMark: true,
    })),
    ...pointLabels(series, traces, Math.max(4, Math.floor(widthOf(plot) / 110))),
  ];
  await Promise.all([drawn, draw(plot, up.title, traces, { ...layout, annotations: labelsThatFit(plot, labels, layout) })]);
  readable(plot, series.flatMap((each, curveNumber) => each.points.map((point, pointNumber) => (
    { points: [{ curveNumber, pointNumber }], words: `${pointLines(data, each.name, point).join(". ")}.` }
  ))));
}

// Those of the shortest series go first, and a long series names only every so many of its points.
function pointLabels(series, traces, most) {
  const labels = series.map(({ points, tone }, index) => points.map(({ label: text }, number) => ({
    text: number % Math.ceil(points.length / most) ? "" : text,
    x: traces[index].x[number],
    y: traces[index].y[number],
    color: tone === "quiet" ? colour("quiet") : traces[index].key.colour,
  }))).sort((a, b) => a.length - b.length).flat();
  const isSame = (a, b) => a.text === b.text && a.x === b.x && a.y === b.y;
  return labels.filter((each, index) => !each.text || index === labels.findIndex((other) => isSame(each, other)));
}

// Each label takes the first corner of its point that is inside the chart and covers no point or earlier label.
// One that finds none shows only on a hover or a tap.
function labelsThatFit(plot, labels, { xaxis, yaxis }) {
  const { width, height } = plot.querySelector(".nsewdrag").getBBox();
  const pixels = (value, { range: [from, to] }, size) => ((value - from) / (to - from)) * size;
  const spots = labels.map(({ x, y }) => [pixels(x, xaxis, width), pixels(y, yaxis, height)]);
  const taken = spots.filter((_, index) => !labels[index].isMark).map(([x, y]) => [x - 3, x + 3, y - 3, y + 3]);
  const overlap = (a, b) => a[0] < b[1] && b[0] < a[1] && a[2] < b[3] && b[2] < a[3];
  return labels.flatMap(({ text, x, y, color, isMark }, index) => {
    if (!text) return [];
    const length = LETTER_WIDTH * Math.min(text.length, LONGEST_LABEL + 1), [left, bottom] = spots[index];
    const boxes = [[1, 1], [-1, 1], [1, -1], [-1, -1], [0, 1], [0, -1]].map(([side, rise]) => {
      const [from, base] = [left + 4 * side + (length * (side - 1)) / 2, bottom + 4 * rise + (LABEL_HEIGHT * (rise - 1)) / 2];
      return { side, rise, box: [from, from + length, base, base + LABEL_HEIGHT] };
    }).filter(({ box }) => box[0] >= 0 && box[1] <= width && box[2] >= 0 && box[3] <= height);
    const free = boxes.find(({ box }) => !taken.some((other) => overlap(box, other))) ?? (isMark && boxes[0]);
    if (!free) return [];
    taken.push(free.box);
    const anchors = { xanchor: ["right", "center", "left"][free.side + 1], yanchor: free.rise > 0 ? "bottom" : "top" };
    const font = { color, size: 11.5 };
    const look = { borderpad: 0, bgcolor: `${colour("paper")}cc`, showarrow: false, font };
    return [{ text: label(text), x, y, ...anchors, xshift: 4 * free.side, yshift: 3 * free.rise, ...look }];
  });
}
