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
document.head.append(Object.assign(document.createElement("script"), { textContent: library }));
for (const [index, figure] of figures.entries()) {
  await { load, waits, differences, causes, schedule }[figure.dataset.kind](plots[index], charts[index]);
  figure.querySelector(".absent").remove();
  await new Promise((resume) => setTimeout(resume)); // lets the browser paint
}

// Plotly does not follow the change of width that printing brings. This one is that of report.css.
addEventListener("beforeprint", () => plots.forEach((plot) => Plotly.relayout(plot, { width: 680 })));
addEventListener("afterprint", () => plots.forEach((plot) => Plotly.relayout(plot, { width: null })));
