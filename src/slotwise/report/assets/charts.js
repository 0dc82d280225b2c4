// The charts of load, of waits, of differences and of the causes of waiting.

function withColours(runs) {
  const others = runs.filter((run) => !run.reference);
  return runs.map((run) => ({
    ...run,
    colour: run.reference ? REFERENCE : COLOURS[others.indexOf(run) % COLOURS.length],
  }));
}

function load(plot, { clock, step, runs, period }) {
  const scale = timeScale(clock);
  const line = (values, name, color, more) => ({
    ...stairs(scale, values, step, 0, clock.span),
    name: label(name),
    legendgroup: color,
    line: { color, width: 1.4, shape: "hv" },
    fillcolor: `${color}26`,
    ...more,
  });
  const traces = withColours(runs).flatMap((run) => {
    const fill = (runs.length === 1 || run.reference) && "tozeroy";
    const { cpus = [], ...others } = run.used;
    const named = (resource) => (runs.length === 1 ? resource : `${run.name}, ${resource}`);
    const name = runs.some(({ used }) => Object.keys(used).length > 1) ? named("cpus") : run.name;
    return [
      line(cpus, name, run.colour, { fill }),
      ...Object.entries(others).map(([resource, used], index) => line(used, named(resource), COLOURS[index + 1])),
      ...(run.lost.length && !run.reference ? [line(run.lost, named("cpus lost to preemption"), LOST, { fill: "tozeroy" })] : []),
      line(run.waiting, run.name, run.colour, { fill, yaxis: "y2", showlegend: false }),
    ];
  });
  const shade = ([from, to]) => ({
    type: "rect", layer: "below", fillcolor: "#eef1f5", line: { width: 0 },
    x0: scale.place(from), x1: scale.place(to), yref: "y domain", y0: 0, y1: 1,
  });
  return Plotly.newPlot(plot, traces, layout(450, {
    shapes: [[0, period[0]], [period[1], clock.span]].filter(([from, to]) => from < to).map(shade),
    showlegend: traces.length > 2,
    hovermode: "x unified",
    xaxis: { ...scale.axis(), anchor: "y2" },
    yaxis: axis({ domain: [0.54, 0.95], tickformat: ".0%", rangemode: "tozero" }),
    yaxis2: axis({ domain: [0, 0.42], rangemode: "tozero", autorangeoptions: { include: 1 }, hoverformat: ",.1f" }),
    annotations: [heading("In use", 0.95), heading("Jobs waiting", 0.42)],
  }), CONFIG);
}

function waits(plot, { runs }) {
  const end = 1.2 * Math.max(60, ...runs.map((run) => run.wait.at(-1)));
  const traces = withColours(runs).map((run) => {
    const [before, share] = run.wait[0] > 1 ? [[1], [0]] : [[], []];
    const x = [...before, ...run.wait, end];
    return {
      x,
      y: [...share, ...run.share, 1],
      text: x.map(duration),
      name: label(run.name),
      mode: "lines",
      line: { color: run.colour, width: 2.2, shape: "hv" },
      hovertemplate: "%{y:.1%} within %{text}",
    };
  });
  const lowest = Math.max(0, Math.floor(10 * Math.min(...traces.map(({ y }) => y[0])) - 0.1) / 10);
  const tickvals = [1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 60 * 86400];
  return Plotly.newPlot(plot, traces, layout(320, {
    showlegend: runs.length > 1,
    xaxis: axis({ type: "log", tickvals, ticktext: tickvals.map(duration) }),
    yaxis: axis({ domain: [0, 0.92], tickformat: ".0%", range: [lowest, 1 + (1 - lowest) / 50] }),
    annotations: [heading("Jobs that started within…", 0.92)],
  }), CONFIG);
}

function differences(plot, { title, rows }) {
  const tones = { good: "#6cbf8f", bad: "#e88f82" };
  const bars = {
    type: "bar",
    orientation: "h",
    x: rows.map(({ change }) => change),
    width: 0.42,
    marker: { color: rows.map(({ tone }) => tones[tone] ?? "#c5cdd7") },
    error_x: {
      array: rows.map(({ change, high }) => high - change),
      arrayminus: rows.map(({ change, low }) => change - low),
      color: INK,
      thickness: 1.4,
    },
    hovertext: rows.map(({ words }) => words),
    hoverinfo: "text",
  };
  // Beside the axis where there is room, and else above each bar.
  const isWide = plot.clientWidth > 600;
  const place = isWide ? { xanchor: "right", xshift: -8 } : { xanchor: "left", yshift: 17 };
  const names = rows.map(({ name }, y) => (
    { text: label(name), xref: "paper", x: 0, y, showarrow: false, font: { color: INK }, ...place }
  ));
  const indent = isWide ? 16 + 7 * Math.max(...rows.map(({ name }) => Math.min(name.length, LONGEST_LABEL))) : 2;
  return Plotly.newPlot(plot, [bars], layout(64 + (isWide ? 30 : 40) * rows.length, {
    margin: { l: indent, r: 10, t: 26, b: 30 },
    xaxis: axis({ tickformat: "+.1~%", labelalias: { "+0%": "0" }, zeroline: true, zerolinecolor: INK }),
    yaxis: axis({ range: [rows.length - 0.5, isWide ? -0.5 : -0.8], visible: false }),
    annotations: [heading(title, 1), ...names],
  }), CONFIG);
}

function causes(plot, { months, parts }) {
  const bars = parts.map(({ name, colour, hours }) => ({
    type: "bar",
    name: label(name),
    x: months,
    y: hours,
    marker: { color: COLOURS[colour] ?? REFERENCE },
  }));
  // The legend takes a line for each cause on a phone.
  const legend = 20 * (plot.clientWidth > 600 ? Math.ceil(parts.length / 3) : parts.length);
  return Plotly.newPlot(plot, bars, layout(320 + legend, {
    margin: { l: 44, r: 10, t: 34 + legend, b: 30 },
    barmode: "stack",
    showlegend: true,
    hovermode: "x unified",
    xaxis: axis({ type: "category" }),
    yaxis: axis({ hoverformat: ",.3~r" }),
    annotations: [heading("Hours of waiting, by the month of arrival", 1)],
  }), CONFIG);
}
