// What the charts share: colours, legends, the keyboard, the time axis, and words that Plotly takes for no markup.

// Colours are those of report.css, which follow the reader's choice of light or dark.
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const SERIES = 8, nthColour = (index) => colour("series").split(" ")[index % SERIES];

const UNITS = [["days", 86400], ["hours", 3600], ["minutes", 60], ["seconds", 1]];
const CONFIG = { displayModeBar: false, showTips: false, typesetMath: false, doubleClick: false };
// On a touch screen a drag must scroll the page.
const CAN_DRAG = !matchMedia("(pointer: coarse)").matches;

const LONGEST_LABEL = 40;

const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const label = (name) => plain(name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL)}…` : name);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

// As common/units.py writes it.
function duration(seconds) {
  if (seconds >= 100 * 86400) return `${count(Math.round(seconds / 86400))}d`;
  for (const [index, [large, largeSize]] of UNITS.slice(0, -1).entries()) {
    const [small, smallSize] = UNITS[index + 1], parts = Math.round(seconds / smallSize), each = largeSize / smallSize;
    if (parts >= each) return `${Math.floor(parts / each)}${large[0]} ${String(parts % each).padStart(2, "0")}${small[0]}`;
  }
  return `${Math.round(seconds)}s`;
}

const roundDuration = (seconds) => duration(seconds).replace(/ 00.$/, "");
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
// A page in a hidden frame has no width.
const widthOf = (plot) => Math.max(plot.clientWidth, 200);
const tell = (plot, words) => { plot.parentNode.querySelector("figcaption").textContent = words; };

function axis(more) {
  return { gridcolor: colour("line"), zeroline: false, automargin: true, ticklabelstandoff: 4, fixedrange: true, ...more };
}

// Draws a chart, or draws it again. Each trace with a `key`, which is a name and a colour, is in the legend.
function draw(plot, title, traces, layout) {
  plot.hiddenGroups ??= new Set();
  const show = () => Plotly.react(
    plot,
    traces.map((trace) => ({ ...trace, visible: !plot.hiddenGroups.has(trace.legendgroup) })),
    {
      width: widthOf(plot),
      margin: { l: 44, r: 10, t: 12, b: 30 },
      paper_bgcolor: colour("paper"),
      plot_bgcolor: colour("paper"),
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("quiet") },
      showlegend: false,
      hoverlabel: {
        namelength: -1, bgcolor: colour("paper"), bordercolor: colour("reference"), font: { color: colour("ink") }, align: "left",
      },
      hoverdistance: CAN_DRAG ? 20 : 44,
      dragmode: CAN_DRAG && "zoom",
      ...layout,
    },
    CONFIG,
  );
  // Plotly's own legend takes no keys, and covers the chart where it wraps.
  const keyed = traces.filter(({ key }) => key);
  const buttons = keyed.map(({ key, legendgroup }) => {
    const button = element("button", { textContent: key.name, ariaPressed: !plot.hiddenGroups.has(legendgroup) });
    button.style.setProperty("--colour", key.colour);
    button.onclick = () => {
      button.ariaPressed = plot.hiddenGroups.delete(legendgroup) || !plot.hiddenGroups.add(legendgroup);
      show();
    };
    return button;
  });
  plot.previousElementSibling.replaceChildren(element("b", { textContent: title }), ...(keyed.length > 1 ? buttons : []));
  return show();
}

// Plotly takes a tap, and the click that a browser makes of it, for a double click.
function onDoubleClick(plot, action) {
  let isMouse = false;
  plot.onpointerdown = ({ pointerType }) => { isMouse = pointerType === "mouse"; };
  plot.removeAllListeners("plotly_doubleclick");
  plot.on("plotly_doubleclick", () => isMouse && action());
}

// Calls the action of each key that is pressed on a chart.
function onKeys(plot, actions) {
  plot.tabIndex = 0;
  plot.onkeydown = (event) => {
    if (!(event.key in actions) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
  };
}

// The arrow keys go from stop to stop, and show what hovering there would. The caption repeats it, as after a tap.
// A stop is the list of its points, each a `curveNumber` and a `pointNumber`, and its `words`.
function readable(plot, stops) {
  let at = -1;
  const go = (to) => {
    const { points, words } = stops[(at = Math.min(Math.max(to, 0), stops.length - 1))];
    const shown = points.filter(({ curveNumber }) => plot.data[curveNumber].visible);
    const subplots = shown.map(({ curveNumber }) => `x${plot.data[curveNumber].yaxis ?? "y"}`);
    if (shown.length) Plotly.Fx.hover(plot, shown, [...new Set(subplots)]);
    tell(plot, words);
  };
  const [back, on] = [() => go(at - 1), () => go(at + 1)];
  if (!stops.length) return;
  onKeys(plot, { ArrowLeft: back, ArrowUp: back, ArrowRight: on, ArrowDown: on, Home: () => go(0), End: () => go(Infinity) });
  plot.onblur = () => Plotly.Fx.unhover(plot);
  plot.removeAllListeners("plotly_click");
  plot.on("plotly_click", ({ points: [hit] }) => {
    const isHit = ({ curveNumber, pointNumber }) => curveNumber === hit.curveNumber && pointNumber === hit.pointNumber;
    at = stops.findIndex(({ points }) => points.some(isHit));
    tell(plot, stops[at]?.words ?? "");
  });
}

// A stop for each place along traces that have the same places.
function stopsAcross(traces, places, write) {
  return places.map((place, pointNumber) => ({
    points: traces.map((_, curveNumber) => ({ curveNumber, pointNumber })),
    words: `${place}: ${traces.map((trace) => write(trace, trace.y[pointNumber])).join("; ")}.`,
  }));
}

function heading(text, y) {
  const place = { xref: "paper", yref: "paper", x: 0, y, xanchor: "left", yanchor: "bottom" };
  return { text: `<b>${text}</b>`, font: { size: 13, color: colour("ink") }, showarrow: false, ...place };
}

// Turns seconds since the first job into places and lengths on a time axis, and back.
function timeScale({ span, began, zone }) {
  const scale = began === null ? elapsedScale(span) : dateScale(began, zone);
  scale.axis = (from = 0, to = span) => axis({
    type: scale.type,
    range: [scale.place(from), scale.place(to)],
    title: { text: scale.title, font: { size: 12 }, standoff: 6 },
    fixedrange: false,
  });
  return scale;
}

function elapsedScale(span) {
  const [unit, size] = UNITS.find(([, size]) => span >= 3 * size) ?? UNITS.at(-1);
  const inUnits = (seconds) => seconds / size;
  const title = `${unit} since the first job`;
  const words = (seconds) => `at ${duration(seconds)}`;
  return { type: "linear", title, place: inUnits, length: inUnits, seconds: (place) => place * size, words };
}

function dateScale(began, zone) {
  // Plotly cuts a date short where the rest is zero.
  const inFull = (date) => date + "0000-01-01 00:00:00".slice(date.length);
  const place = (seconds) => new Date((began + seconds) * 1000).toISOString().slice(0, -1);
  return {
    type: "date",
    title: zone,
    place,
    words: (seconds) => place(seconds).slice(0, 19).replace("T", " "),
    length: (seconds) => seconds * 1000,
    seconds: (place) => Date.parse(`${inFull(place).replace(" ", "T")}Z`) / 1000 - began,
  };
}

// A line that holds each value for one step.
function stairs(scale, values, step, from, span) {
  const y = [...values, values.at(-1)];
  return { x: y.map((_, index) => scale.place(Math.min(from + index * step, span))), y, mode: "lines" };
}
