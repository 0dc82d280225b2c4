// The charts of load, of waits, of differences and of the causes of waiting.

function withColours(runs) {
  const others = runs.filter((run) => !run.reference);
  return runs.map((run) => ({ ...run, tint: run.reference ? colour("reference") : nthColour(others.indexOf(run)) }));
}

async function load(plot, { clock, step, runs, period }) {
  const scale = timeScale(clock);
  const line = (values, name, color, more) => ({
    ...stairs(scale, values, step, 0, clock.span),
    name: label(name),
    meta: name,
    key: { name, colour: color },
    legendgroup: name,
    line: { color, width: 1.4, shape: "hv" },
    fillcolor: `${color}26`,
    ...more,
  });
  const hasOthers = runs.some(({ used, lost }) => Object.keys(used).length > 1 || lost.length);
  const traces = withColours(runs).flatMap((run) => {
    const fill = (runs.length === 1 || run.reference) && "tozeroy";
    const { cpus, ...others } = run.used;
    const named = (resource) => (runs.length === 1 ? resource : `${run.name}, ${resource}`);
    const name = hasOthers ? named(run.lost.length ? "cpus held" : "cpus") : run.name;
    const lost = { fill: "tozeroy", fillcolor: `${colour("lost")}55` };
    return [
      ...(cpus ? [line(cpus, name, run.tint, { fill })] : []),
      ...Object.entries(others).map(([resource, used], index) => line(used, named(resource), nthColour(index + 1))),
      ...(run.lost.length && !run.reference ? [line(run.lost, named("lost to preemption"), colour("lost"), lost)] : []),
      line(run.waiting, run.name, run.tint, { fill, yaxis: "y2", ...(cpus && { key: null, legendgroup: name }) }),
    ];
  });
  const shade = ([from, to]) => ({
    type: "rect", layer: "below", fillcolor: colour("line"), opacity: 0.55, line: { width: 0 },
    x0: scale.place(from), x1: scale.place(to), yref: "y domain", y0: 0, y1: 1,
  });
  const hasUse = traces.some(({ yaxis }) => !yaxis);
  await draw(plot, hasUse ? "In use" : "Jobs waiting", traces, {
    height: hasUse ? 420 : 240,
    shapes: [[0, period[0]], [period[1], clock.span]].filter(([from, to]) => hasUse && from < to).map(shade),
    hovermode: "x unified",
    uirevision: "zoom",
    xaxis: { ...scale.axis(), anchor: "y2" },
    yaxis: axis({ domain: [0.56, 1], tickformat: ".0%", rangemode: "tozero" }),
    yaxis2: axis({ domain: [0, hasUse ? 0.43 : 1], rangemode: "tozero", autorangeoptions: { include: 1 }, hoverformat: ",.1f" }),
    annotations: hasUse ? [heading("Jobs waiting", 0.44)] : [],
  });
  onDoubleClick(plot, () => Plotly.relayout(plot, { "xaxis.range": scale.axis().range }));
  const times = runs[0].waiting.map((_, index) => scale.words(index * step));
  readable(plot, stopsAcross(traces, times, ({ meta, yaxis }, value) => (
    yaxis ? `${runs.length > 1 ? `${meta} ` : ""}${count(value)} jobs waiting` : `${meta} ${WRITERS.share(value)}`
  )));
}

async function waits(plot, { runs }) {
  const end = 1.2 * Math.max(60, ...runs.map((run) => run.wait.at(-1)));
  const traces = withColours(runs).map((run) => {
    const [before, share] = run.wait[0] > 1 ? [[1], [0]] : [[], []];
    const x = [...before, ...run.wait, end];
    return {
      x,
      y: [...share, ...run.share, 1],
      text: x.map(duration),
      name: label(run.name),
      key: { name: run.name, colour: run.tint },
      legendgroup: run.name,
      mode: "lines",
      line: { color: run.tint, width: 2.2, shape: "hv" },
      hovertemplate: "%{y:.1%} within %{text}",
    };
  });
  const lowest = Math.max(0, Math.floor(10 * Math.min(...traces.map(({ y }) => y[0])) - 0.1) / 10);
  const tickvals = [1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 60 * 86400];
  await draw(plot, "Jobs that started within…", traces, {
    height: 290,
    xaxis: axis({ type: "log", tickvals, ticktext: tickvals.map(roundDuration), tickangle: 0 }),
    yaxis: axis({ tickformat: ".0%", range: [lowest, 1 + (1 - lowest) / 50] }),
  });
  readable(plot, traces.flatMap(({ key, y, text }, curveNumber) => y.map((share, pointNumber) => (
    { points: [{ curveNumber, pointNumber }], words: `${key.name}: ${WRITERS.share(share)} within ${text[pointNumber]}.` }
  ))));
}

// Where the axis of changes ends. One that is far beyond the others is cut off, so that they stay readable.
function farthestChange(rows) {
  const sizes = rows.map(({ change }) => Math.abs(change)).sort((a, b) => a - b);
  const outlier = sizes.findIndex((size, index) => (
    index && ((size > 1 && size > 4 * sizes[index - 1]) || (size > 4 && sizes[0] < 1))
  ));
  const cut = outlier < 0 ? Infinity : sizes[outlier];
  const reach = Math.max(...rows.filter(({ change }) => change < cut).map(({ change, low, high }) => (
    Math.max(-low, Math.min(high, Math.max(1, 3 * Math.abs(change))))
  )));
  return outlier < 0 ? reach : Math.max(1.25 * reach, 0.1);
}

async function differences(plot, { title, rows }) {
  const end = farthestChange(rows), within = (change) => Math.min(change, end);
  const bars = {
    type: "bar",
    orientation: "h",
    x: rows.map(({ change }) => within(change)),
    width: 0.42,
    marker: {
      color: rows.map(({ tone }) => `${colour(["good", "bad", "warning"].includes(tone) ? tone : "reference")}88`),
      pattern: { shape: rows.map(({ change }) => (change > end ? "/" : "")), solidity: 0.6 },
    },
    error_x: {
      array: rows.map(({ change, high }) => within(high) - within(change)),
      arrayminus: rows.map(({ change, low }) => within(change) - within(low)),
      color: colour("ink"),
      thickness: 1.4,
      width: 0,
    },
    hovertext: rows.map(({ words }) => plain(words)),
    hoverinfo: "text",
  };
  // Names are beside the axis where there is room, and else above each bar.
  const isWide = widthOf(plot) > 600;
  const note = (text, y, place) => ({ text, y, xref: "paper", showarrow: false, font: { color: colour("ink") }, ...place });
  const namePlace = isWide ? { xanchor: "right", xshift: -8 } : { xanchor: "left", yshift: 17 };
  const notes = rows.flatMap(({ name, words, high }, y) => [
    note(label(name), y, { x: 0, ...namePlace }),
    note(plain(`${high > end ? "… " : ""}${words.split(" (")[0]}`), y, { x: 1, xanchor: "left", xshift: 4 }),
  ]);
  const indent = isWide ? 16 + 7 * Math.max(...rows.map(({ name }) => Math.min(name.length, LONGEST_LABEL))) : 14;
  await draw(plot, title, [bars], {
    height: 34 + (isWide ? 26 : 38) * rows.length,
    margin: { l: indent, r: 84, t: 4, b: 24 },
    hovermode: "y",
    xaxis: axis({
      tickformat: "+,.1~%", labelalias: { "+0%": "0" }, tickangle: 0, nticks: isWide ? 9 : 5,
      zeroline: true, zerolinecolor: colour("ink"),
    }),
    yaxis: axis({ range: [rows.length - 0.5, isWide ? -0.5 : -0.8], visible: false }),
    annotations: notes,
  });
  readable(plot, rows.map(({ name, words }, pointNumber) => (
    { points: [{ curveNumber: 0, pointNumber }], words: `${name}: ${words}.` }
  )));
}

async function causes(plot, { months, parts }) {
  const bars = parts.map(({ name, colour: index, hours }) => {
    const color = index < SERIES ? nthColour(index) : colour("reference");
    return { type: "bar", name: label(name), key: { name, colour: color }, legendgroup: name, x: months, y: hours, marker: { color } };
  });
  await draw(plot, "Hours of waiting, by the month of arrival", bars, {
    height: 300,
    barmode: "stack",
    hovermode: "x unified",
    xaxis: axis({ type: "category" }),
    yaxis: axis({ hoverformat: ",.3~r" }),
  });
  readable(plot, stopsAcross(bars, months, ({ key }, hours) => `${key.name} ${WRITERS.count(hours)} hours`));
}
