// What the charts share: colours, the time axis, and words that Plotly takes for no markup.

const INK = "#18222f", QUIET = "#5d6b7c", LINE = "#e6eaef", REFERENCE = "#8b97a6", LOST = "#7d3c98";
const COLOURS = ["#1f62b8", "#e07b1a", "#1d9467", "#a24bb5", "#c9372c", "#17a2b8", "#7a6a1f", "#e05c9a"];
const UNITS = [["days", 86400], ["hours", 3600], ["minutes", 60], ["seconds", 1]];
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, typesetMath: false, doubleClick: "reset" };
// On a touch screen a drag must scroll the page.
const CAN_DRAG = !matchMedia("(pointer: coarse)").matches;

const LONGEST_LABEL = 40;

const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const label = (name) => plain(name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL)}…` : name);
const count = (number) => number.toLocaleString("en");

function duration(seconds) {
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  if (index < 0 || index === 3) return `${Math.round(seconds)}s`;
  const [[large, largeSize], [small, smallSize]] = UNITS.slice(index);
  const rest = Math.floor((seconds % largeSize) / smallSize);
  return `${Math.floor(seconds / largeSize)}${large[0]}` + (rest ? ` ${rest}${small[0]}` : "");
}

function axis(more) {
  return { gridcolor: LINE, zeroline: false, automargin: true, ticklabelstandoff: 4, fixedrange: true, ...more };
}

function layout(height, more) {
  return {
    height,
    margin: { l: 44, r: 10, t: 26, b: 30 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: QUIET },
    legend: { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top", traceorder: "normal" },
    hoverlabel: { namelength: -1, bgcolor: "white", bordercolor: REFERENCE, font: { color: INK }, align: "left" },
    dragmode: CAN_DRAG && "zoom",
    ...more,
  };
}

function heading(text, y) {
  const place = { xref: "paper", yref: "paper", x: 0, y, xanchor: "left", yanchor: "bottom" };
  return { text: `<b>${text}</b>`, font: { size: 13, color: INK }, showarrow: false, ...place };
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
  return { type: "linear", title, place: inUnits, length: inUnits, seconds: (place) => place * size };
}

function dateScale(began, zone) {
  // Plotly cuts a date short where the rest is zero.
  const inFull = (date) => date + "0000-01-01 00:00:00".slice(date.length);
  return {
    type: "date",
    title: zone,
    place: (seconds) => new Date((began + seconds) * 1000).toISOString().slice(0, -1),
    length: (seconds) => seconds * 1000,
    seconds: (place) => Date.parse(`${inFull(place).replace(" ", "T")}Z`) / 1000 - began,
  };
}

// A line that holds each value for one step.
function stairs(scale, values, step, from, span) {
  const y = [...values, values.at(-1)];
  return { x: y.map((_, index) => scale.place(Math.min(from + index * step, span))), y, mode: "lines" };
}
