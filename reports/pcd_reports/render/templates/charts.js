"use strict";
{
  // Plotly cannot read CSS variables, so they are resolved at each drawing.
  function colour(variable) {
    return getComputedStyle(document.documentElement).getPropertyValue(variable).trim();
  }

  function themed(key, value) {
    return /color$/.test(key) && /^--[\w-]+$/.test(value) ? colour(value) : value;
  }

  // A legend that wraps makes the chart taller, where Plotly would make the plot flatter.
  function legendHeight(data, { shapes = [] }, width) {
    const entries = [...data.filter((one) => one.showlegend !== false), ...shapes.filter((one) => one.showlegend)];
    const names = entries.map(({ name }) => name ?? "");
    const entry = 45 + 7 * Math.max(0, ...names.map((name) => name.length));
    return 19 * Math.ceil(names.length / Math.max(1, Math.floor((width - 80) / entry)));
  }

  const widths = new WeakMap();

  function draw(element) {
    if (!element.checkVisibility()) return;
    const { data, layout } = JSON.parse(element.dataset.figure, themed);
    const axis = {
      automargin: true, fixedrange: true, zeroline: false, exponentformat: "power",
      gridcolor: colour("--grid"), linecolor: colour("--rule"), showline: true,
    };
    const height = layout.height ?? 270 + legendHeight(data, layout, element.clientWidth);
    element.style.height = `${height}px`;
    widths.set(element, element.clientWidth);
    Plotly.newPlot(element, data, {
      width: element.clientWidth,
      height,
      margin: { l: 8, r: 12, t: 8, b: 8 },
      paper_bgcolor: colour("--card"),
      plot_bgcolor: colour("--card"),
      font: { color: colour("--ink"), family: "system-ui, sans-serif", size: 12 },
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", maxheight: height },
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
  const resizes = new ResizeObserver((entries) => {
    for (const { target } of entries) if (widths.get(target) !== target.clientWidth) later(target);
  });
  charts.forEach((element) => resizes.observe(element));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => charts.forEach(later));
  document.addEventListener("toggle", ({ target }) => target.querySelectorAll(".chart").forEach(later), true);
}
