// Unpacks Plotly and the data, and draws each chart in its figure.

function unpacked(id) {
  const packed = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(packed.length).map((_, index) => packed.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const figures = [...document.querySelectorAll("figure")];
const plots = figures.map((figure) => figure.querySelector(".plot"));
for (const figure of figures) figure.querySelector(".absent").textContent = "Drawing…";

const [library, charts] = await Promise.all([unpacked("plotly"), unpacked("charts").then(JSON.parse)]);
document.head.append(element("script", { textContent: library }));
const KINDS = { lines, load, waits, differences, causes, schedule };
const drawOne = (plot, index) => KINDS[plot.parentNode.dataset.kind](plot, charts[index]);
for (const [index, plot] of plots.entries()) {
  await drawOne(plot, index);
  plot.parentNode.querySelector(".absent").remove();
  await new Promise((resume) => setTimeout(resume)); // lets the browser paint
}

// A chart's layout depends on its width, and its colours on the scheme.
const resized = new ResizeObserver(() => plots.forEach((plot, index) => {
  if (plot.layout.width !== widthOf(plot)) drawOne(plot, index);
}));
plots.forEach((plot) => resized.observe(plot));
matchMedia("(prefers-color-scheme: dark)").onchange = () => plots.forEach(drawOne);
for (const event of ["beforeprint", "afterprint"]) {
  addEventListener(event, () => {
    document.documentElement.classList.toggle("printing", event === "beforeprint");
    plots.forEach(drawOne);
  });
}
