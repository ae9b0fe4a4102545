// Holds the view that the user has set, asks the server about it, and shows the reply.

import { MARKS, NAMES, drawScene, fromPointer, placeHandles, shape } from "./plane.js";

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
const NEW_GRADIENTS = [[1, 0.5], [0.8, -0.9], [0.4, 1.2]];
const KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

// With `extent` null, the server picks one that fits.
const view = { rows: [], tau: 0.02, dtype: "float64", extent: null, overlays: [] };
const presets = new Map();
let picture = null;
let asking = false;
let changed = false;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

/** One request at a time: changes made meanwhile go together in the next. */
async function refresh() {
  changed = true;
  if (asking) return;
  asking = true;
  main.ariaBusy = "true";
  while (changed) {
    changed = false;
    const reply = await ask();
    $("error").hidden = !reply.error;
    $("error").textContent = reply.error ?? "";
    main.classList.toggle("stale", Boolean(reply.error));
    $("save").disabled = Boolean(reply.error);
    if (reply.error) continue;
    picture = reply;
    if (!changed) view.extent = picture.extent;
    show();
  }
  asking = false;
  main.ariaBusy = "false";
}

async function ask() {
  const headers = { "Content-Type": "application/json" };
  try {
    return await (await fetch("solve", { method: "POST", headers, body: JSON.stringify(view) })).json();
  } catch {
    return { error: "No answer. Is pcd plot still running?" };
  }
}

function show() {
  drawScene(picture);
  placeHandles(view.rows, picture.extent);
  $("status").dataset.status = picture.text.status;
  for (const [id, text] of Object.entries(picture.text)) $(id).textContent = text;
  [...$("gradients").rows].forEach(({ cells }, i) => {
    cells[3].textContent = picture.gradients[i]?.multiplier ?? "";
    cells[4].textContent = picture.gradients[i]?.progress ?? "";
  });
  for (const row of $("solvers").rows) {
    const solver = picture.solvers.find(({ name }) => name === row.dataset.name);
    row.cells[1].textContent = solver?.status ?? "";
    row.cells[1].className = solver?.differs ? "differs" : "";
    row.cells[1].title = solver?.note ?? "";
    row.cells[2].textContent = solver?.error ?? "";
  }
}

/** Make the controls show the view, leaving alone the one that is being typed in. */
function showView(typing) {
  const table = $("gradients");
  while (table.rows.length > view.rows.length) table.deleteRow(-1);
  while (table.rows.length < view.rows.length) addGradientRow(table.rows.length);
  const values = [view.tau, view.tau, ...view.rows.flat()];
  [$("tau"), $("tau-value"), ...table.querySelectorAll("input")].forEach((input, k) => {
    if (input !== typing) input.value = values[k];
  });
  $("dtype").value = view.dtype;
  $("add").disabled = view.rows.length === NAMES.length;
  $("remove").disabled = view.rows.length === 2;
  if (picture) placeHandles(view.rows, picture.extent);
  refresh();
}

function edited(typing) {
  $("preset").value = "";
  showView(typing);
}

function addGradientRow(i) {
  const row = add($("gradients"), "tr", { className: `g${i + 1}` });
  const name = add(row, "th", { scope: "row", textContent: NAMES[i] });
  if (i === 0) add(name, "small", { textContent: " primary" });
  ["x", "y"].forEach((axis, k) => {
    const input = add(add(row, "td"), "input", { type: "number", step: "any", ariaLabel: `${axis} of gradient ${i + 1}` });
    onNumber(input, (value) => (view.rows[i][k] = value));
  });
  add(row, "td", { className: "number" });
  add(row, "td", { className: "number" });
}

function addSolverRow(name) {
  const row = add($("solvers"), "tr");
  row.dataset.name = name;
  const label = add(add(row, "th", { scope: "row" }), "label");
  const box = add(label, "input", { type: "checkbox", checked: !(name in MARKS), disabled: !(name in MARKS) });
  const icon = shape(label, "svg", { viewBox: "-32 -16 64 32", "aria-hidden": true });
  const ours = { d: "M-15-12l30 12-30 12z", class: "output head" };
  shape(icon, "path", name in MARKS ? { d: MARKS[name], class: "overlay" } : ours);
  label.append(name);
  add(row, "td");
  add(row, "td", { className: "number" });
  box.onchange = () => {
    view.overlays = view.overlays.filter((other) => other !== name).concat(box.checked ? [name] : []);
    refresh();
  };
}

function onNumber(input, set) {
  input.oninput = () => {
    if (!Number.isFinite(input.valueAsNumber)) return;
    set(input.valueAsNumber);
    edited(input);
  };
  input.onchange = () => showView();
}

/** Move a tip, to as many decimals as a pixel is worth, so that 0 and exact opposites can be hit. */
function moveTip(i, point, finer = 0) {
  const decimals = Math.max(0, Math.ceil(-Math.log10(picture.extent / 100))) + finer;
  view.rows[i] = point.map((value) => Number(value.toFixed(Math.min(decimals, 100))));
  edited();
}

function listenToHandles() {
  const rowOf = (event) => Number(event.target.closest(".handle").dataset.row);
  const handles = $("handles");
  handles.onpointerdown = (event) => event.target.setPointerCapture(event.pointerId);
  handles.onpointermove = (event) => {
    if (event.target.hasPointerCapture(event.pointerId)) moveTip(rowOf(event), fromPointer(event, picture.extent));
  };
  // Browsers ignore touch-action inside an SVG, and would scroll the page instead.
  handles.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
  handles.onkeydown = (event) => {
    if (!(event.key in KEYS)) return;
    event.preventDefault();
    const step = (picture.ticks[1] - picture.ticks[0]) / (event.shiftKey ? 500 : 10);
    const moved = view.rows[rowOf(event)].map((value, k) => value + step * KEYS[event.key][k]);
    moveTip(rowOf(event), moved, 2);
  };
}

function zoom(factor) {
  view.extent = factor && Math.min(1e6, Math.max(1e-6, (view.extent ?? picture.extent) * factor));
  refresh();
}

function save() {
  const file = new Blob([picture.case], { type: "application/json" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "pcd-case.json" });
  link.click();
  URL.revokeObjectURL(link.href);
}

function loadPreset(name) {
  const { rows, tau, dtype, extent = null } = structuredClone(presets.get(name));
  Object.assign(view, { rows, tau, dtype, extent });
  $("preset").value = name;
  showView();
}

for (const group of await (await fetch("presets.json")).json()) {
  const options = add($("preset"), "optgroup", { label: group.title });
  for (const preset of group.presets) {
    presets.set(preset.name, preset);
    add(options, "option", { value: preset.name, textContent: preset.title });
  }
}
["pcd.PCD", ...Object.keys(MARKS)].forEach(addSolverRow);
listenToHandles();
for (const input of [$("tau"), $("tau-value")]) onNumber(input, (value) => (view.tau = value));
$("preset").onchange = () => loadPreset($("preset").value);
$("dtype").onchange = () => {
  view.dtype = $("dtype").value;
  edited();
};
$("add").onclick = () => {
  view.rows.push([...NEW_GRADIENTS[view.rows.length - 2]]);
  edited();
};
$("remove").onclick = () => {
  view.rows.pop();
  edited();
};
$("zoom-in").onclick = () => zoom(2 / 3);
$("zoom-out").onclick = () => zoom(3 / 2);
$("fit").onclick = () => zoom(null);
$("save").onclick = save;
new ResizeObserver(() => picture && show()).observe($("plane"));
loadPreset(presets.keys().next().value);
