"use strict";
{
  // Plotly cannot read CSS variables, so they are resolved at each drawing.
  function colour(variable) {
    return getComputedStyle(document.documentElement).getPropertyValue(variable).trim();
  }

  function themed(key, value) {
    return /color$/.test(key) && /^--[\w-]+$/.test(value) ? colour(value) : value;
  }

  function draw(element) {
    if (!element.checkVisibility()) return;
    const { data, layout } = JSON.parse(element.dataset.figure, themed);
    const axis = {
      automargin: true, fixedrange: true, zeroline: false, exponentformat: "power",
      gridcolor: colour("--grid"), linecolor: colour("--rule"), showline: true,
    };
    Plotly.newPlot(element, data, {
      width: element.clientWidth,
      height: element.clientHeight,
      margin: { l: 8, r: 12, t: 8, b: 8 },
      paper_bgcolor: colour("--card"),
      plot_bgcolor: colour("--card"),
      font: { color: colour("--ink"), family: "system-ui, sans-serif", size: 12 },
      showlegend: true,
      legend: { orientation: "h", x: 0, xref: "container", y: 1.02, yanchor: "bottom" },
      hoverlabel: { namelength: -1 },
      dragmode: false,
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    }, { displayModeBar: false, showTips: false });
  }

  const charts = document.querySelectorAll(".chart");
  // One chart a task, so that the page can be read while they are drawn.
  const later = (element) => setTimeout(draw, 0, element);
  const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => later(target)));
  charts.forEach((element) => resizes.observe(element));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => charts.forEach(later));
  document.addEventListener("toggle", ({ target }) => target.querySelectorAll(".chart").forEach(later), true);
}
