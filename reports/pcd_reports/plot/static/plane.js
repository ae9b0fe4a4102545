// Draws what the server worked out. The only arithmetic here maps the plane to the screen.

const HALF = 300;
const svg = document.getElementById("plane");
const scene = document.getElementById("scene");
const margins = document.getElementById("margins");
const handles = document.getElementById("handles");

export const NAMES = ["g₁", "g₂", "g₃", "g₄", "g₅"];
export const MARKS = {
  exact: "M-9 0a9 9 0 1 0 18 0a9 9 0 1 0 -18 0",
  enumeration: "M-12-12h24v24h-24z",
  cvxpy: "M0-19l16.5 28.5h-33z",
  "torchjd.PCD": "M-15-15l30 30m0-30l-30 30",
};

export function shape(parent, tag, attributes, text = "") {
  const node = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

/** SVG units per CSS pixel, so that marks and labels keep their size on a small screen. */
function unit() {
  return (2 * HALF) / Math.max(200, svg.getBoundingClientRect().width);
}

function toScreen([x, y], extent) {
  return [(x / extent) * HALF, (-y / extent) * HALF];
}

export function fromPointer(event, extent) {
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  return [point.x, -point.y].map((value) => (Math.max(-HALF, Math.min(HALF, value)) / HALF) * extent);
}

/** A point beyond the view is brought to its edge, along its own direction. */
function inView([x, y], inset) {
  const shrink = Math.min(1, (HALF - inset * unit()) / Math.max(Math.abs(x), Math.abs(y)));
  return [x * shrink, y * shrink];
}

function line(parent, [x1, y1], [x2, y2], kind) {
  shape(parent, "line", { x1, y1, x2, y2, class: kind });
}

function mark(parent, [x, y], d, kind, turn = 0) {
  shape(parent, "path", { d, class: kind, transform: `translate(${x} ${y}) rotate(${turn}) scale(${unit()})` });
}

function arrow(parent, tip, size) {
  const [x, y] = inView(tip, 14);
  const length = Math.hypot(x, y);
  if (length < 1) return;
  const shorter = Math.max(0, 1 - (size * unit()) / length);
  line(parent, [0, 0], [x * shorter, y * shorter], "shaft");
  mark(parent, [x, y], `M0 0l${-size} ${-0.45 * size}v${0.9 * size}z`, "head", (Math.atan2(y, x) * 180) / Math.PI);
}

/** Put a label beside a point, at the first free place going round from `turn` eighths. */
function label(parent, point, name, taken, kind, turn = 0) {
  const [x, y] = inView(point, 14);
  const text = Math.max(...point.map(Math.abs)) > HALF ? `${name} (beyond)` : name;
  const u = unit();
  const half = (4.4 * text.normalize().length + 3) * u;
  const ring = (reach) => [0, 1, -1, 2, -2, 3, -3, 4].map((more) => {
    const angle = Math.atan2(y, x) + ((turn + more) * Math.PI) / 4;
    return [x + Math.cos(angle) * (17 * u + half), y + Math.sin(angle) * reach * u];
  });
  const places = [26, 54, 82].flatMap(ring);
  write(parent, places, text, half, taken, kind);
}

/** Write at the first place that is in the view and clear of what is `taken`. */
function write(parent, places, text, half, taken, kind) {
  const u = unit();
  const inside = places.filter(([a, b]) => Math.abs(a) < HALF - half && Math.abs(b) < HALF - 12 * u);
  const isFree = ([a, b]) => taken.every(([c, d, w]) => Math.abs(a - c) > half + w || Math.abs(b - d) > 18 * u);
  const [a, b] = inside.find(isFree) ?? inside[0] ?? inView(places[0], half / u + 24);
  taken.push([a, b, half]);
  shape(parent, "text", { x: a, y: b, class: kind }, text);
}

function drawGrid(ticks, at) {
  for (const tick of ticks) {
    const [x, y] = at([tick, tick]);
    line(scene, [x, -HALF], [x, HALF], tick ? "grid" : "axis");
    line(scene, [-HALF, y], [HALF, y], tick ? "grid" : "axis");
  }
  shape(scene, "circle", { r: Math.min(at([1, 0])[0], 2 * HALF), class: "circle" });
}

function tickText(tick) {
  const plain = tick === 0 || (Math.abs(tick) >= 1e-3 && Math.abs(tick) < 1e5);
  return (plain ? String(tick) : tick.toExponential()).replace("+", "").replaceAll("-", "−");
}

/** Tick labels stand in margins of their own, where nothing covers them, and are thinned to fit. */
function drawTicks(ticks, at) {
  const gap = 5 * unit();
  const draw = (x, y, tick, axis) => shape(margins, "text", { x, y, class: `tick ${axis}` }, tickText(tick));
  margins.replaceChildren();
  for (const tick of ticks) draw(HALF + gap, at([0, tick])[1], tick, "y");
  const bottom = ticks.map((tick) => draw(at([tick, 0])[0], HALF + 3 * gap, tick, "x"));
  const boxes = bottom.map((text) => text.getBBox());
  const every = Math.ceil((Math.max(...boxes.map(({ width }) => width)) + gap) / at([ticks[1] - ticks[0], 0])[0]);
  bottom.forEach((text, i) => {
    if ((i - ticks.indexOf(0)) % every || boxes[i].x < -HALF - gap) text.remove();
  });
}

function drawConstraints(picture, at) {
  const points = (polygon) => polygon.map(at).join(" ");
  if (picture.region.length) shape(scene, "polygon", { points: points(picture.region), class: "region" });
  for (const { row, excluded, band, boundary, active } of picture.constraints) {
    const group = shape(scene, "g", { class: `constraint g${row + 1}` });
    shape(group, "polygon", { points: points(excluded), class: "excluded" });
    shape(group, "polygon", { points: points(band), class: "band" });
    shape(group, "polyline", { points: points(boundary), class: active ? "boundary active" : "boundary" });
  }
}

export function drawScene(picture) {
  const at = (point) => toScreen(point, picture.extent);
  svg.style.setProperty("--unit", unit());
  scene.replaceChildren();
  drawGrid(picture.ticks, at);
  drawConstraints(picture, at);
  drawTicks(picture.ticks, at);

  const { output, solution, gradients } = picture;
  const overlays = picture.solvers.filter(({ name, output }) => output && name in MARKS);
  for (const { output } of overlays) line(scene, [0, 0], inView(at(output), 14), "overlay");
  if (output) arrow(shape(scene, "g", { class: "output" }), at(output), 17);
  const drawn = gradients.map((gradient, i) => ({ ...gradient, i })).filter(({ tip }) => tip);
  for (const { tip, i } of drawn) arrow(shape(scene, "g", { class: `g${i + 1}` }), at(tip), 11);
  if (solution) line(scene, at(gradients[0].normalised), inView(at(solution), -HALF), "move");
  for (const { normalised, i } of drawn.filter(({ normalised }) => normalised)) {
    const [cx, cy] = inView(at(normalised), -HALF);
    shape(scene, "circle", { cx, cy, r: 3.5 * unit(), class: `normalised g${i + 1}` });
  }
  for (const { name, output } of overlays) mark(scene, inView(at(output), 14), MARKS[name], "overlay");
  if (solution) mark(scene, inView(at(solution), 14), "M0-8l8 8-8 8-8-8z", "solution");

  const tips = [...drawn.map(({ tip }) => tip), output, solution].filter(Boolean);
  const taken = tips.map((tip) => [...inView(at(tip), 14), 6 * unit()]);
  for (const { tip, i } of drawn) label(scene, at(tip), NAMES[i], taken, `g${i + 1}`);
  if (output) label(scene, at(output), "output", taken, "output");
  if (solution) label(scene, at(solution), "d̃", taken, "solution-label", 2);
  for (const { row, anchors } of picture.constraints.filter(({ anchors }) => anchors.length)) {
    write(scene, anchors.map(at), `${NAMES[row]} limit`, 24 * unit(), taken, `tick g${row + 1}`);
  }
}

/** Handles outlive each redraw, so that they keep the focus and the pointer. */
export function placeHandles(rows, extent) {
  while (handles.children.length > rows.length) handles.lastChild.remove();
  rows.forEach((row, i) => {
    let handle = handles.children[i];
    if (!handle) {
      const roles = { tabindex: 0, role: "application", "aria-describedby": "help" };
      handle = shape(handles, "g", { class: `handle g${i + 1}`, "data-row": i, ...roles });
      shape(handle, "circle", { r: 22, class: "reach" });
      shape(handle, "circle", { r: 12, class: "ring" });
    }
    handle.setAttribute("transform", `translate(${inView(toScreen(row, extent), 14)}) scale(${unit()})`);
    handle.setAttribute("aria-label", `Tip of gradient ${i + 1}, at ${row.join(", ")}`);
  });
}
