// Reads the view from the controls, asks the server about it, and shows the reply.

import { add, addField } from "./fields.js";
import { MARKS, NAMES, drawScene, fromPointer, placeHandles, shape } from "./plane.js";

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
const LARGEST = 1e30;
const NEW_GRADIENTS = [[1, 0.5], [0.8, -0.9], [0.4, 1.2]];
const KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const presets = new Map();
const gradients = [];
const tau = addField($("tau-field"), { id: "tau-value", ariaLabel: "τ as a number" }, [0, 1], edited);
let extent = null; // The server then picks one that fits.
let picture = null;
let asking = false;
let changed = false;

/** The fields are the only copy of the numbers. There is no view while one of them holds none. */
function view() {
  const rows = gradients.map((fields) => fields.map(({ value }) => value));
  const overlays = [...$("solvers").querySelectorAll(":checked:enabled")].map(({ value }) => value);
  if ([tau.value, ...rows.flat()].includes(null)) return null;
  return { rows, tau: tau.value, dtype: $("dtype").value, extent, overlays };
}

/** One request at a time: changes made meanwhile go together in the next. */
async function refresh() {
  changed = true;
  if (!view()) showError("Correct the marked field to see the picture.");
  else if (picture) placeHandles(view().rows, picture.extent);
  if (asking) return;
  asking = true;
  main.ariaBusy = "true";
  while (changed && view()) {
    changed = false;
    const reply = await ask();
    // A picture that a later change has outdated is worth drawing only to keep up with a drag.
    if (!view() || (changed && !document.querySelector(".handle:active"))) continue;
    showError(reply.error);
    if (reply.error) continue;
    picture = reply;
    if (!changed) extent = picture.extent;
    show();
  }
  asking = false;
  main.ariaBusy = "false";
}

function showError(message = "") {
  $("error").textContent = message;
  main.classList.toggle("blank", Boolean(message));
  $("save").disabled = !view();
}

async function ask() {
  const headers = { "Content-Type": "application/json" };
  try {
    return await (await fetch("solve", { method: "POST", headers, body: JSON.stringify(view()) })).json();
  } catch {
    return { error: "No answer. Is pcd plot still running?" };
  }
}

function show() {
  drawScene(picture);
  placeHandles(view().rows, picture.extent);
  $("status").dataset.status = picture.text.status;
  for (const [id, text] of Object.entries(picture.text)) $(id).textContent = text;
  [...$("gradients").rows].forEach(({ cells }, i) => {
    cells[3].textContent = picture.gradients[i]?.multiplier ?? "";
    cells[4].textContent = picture.gradients[i]?.progress ?? "";
    gradients[i].forEach((field, k) => field.remark(picture.gradients[i]?.rounded[k] ?? ""));
  });
  for (const row of $("solvers").rows) {
    const solver = picture.solvers.find(({ name }) => name === row.dataset.name);
    row.cells[1].textContent = solver?.status ?? "";
    row.cells[1].className = solver?.differs ? "differs" : "";
    row.cells[1].title = solver?.note ?? "";
    row.cells[2].textContent = solver?.error ?? "";
  }
}

function edited(preset = "") {
  $("preset").value = preset;
  $("tau").value = tau.value ?? $("tau").value;
  $("add").disabled = gradients.length === NAMES.length;
  $("remove").disabled = gradients.length === 2;
  refresh();
}

function addGradient(point) {
  const i = gradients.length;
  const row = add($("gradients"), "tr", { className: `g${i + 1}` });
  const name = add(row, "th", { scope: "row", textContent: NAMES[i] });
  if (i === 0) add(name, "small", { textContent: " primary" });
  const field = (axis) => addField(add(row, "td"), { ariaLabel: `${axis} of gradient ${i + 1}` }, [-LARGEST, LARGEST], edited);
  gradients.push([field("x"), field("y")]);
  gradients[i].forEach((one, k) => one.set(point[k]));
  add(row, "td", { className: "number" });
  add(row, "td", { className: "number" });
}

function removeGradient() {
  $("gradients").deleteRow(-1);
  gradients.pop();
}

function addSolverRow(name) {
  const row = add($("solvers"), "tr");
  row.dataset.name = name;
  const label = add(add(row, "th", { scope: "row" }), "label");
  add(label, "input", { type: "checkbox", value: name, checked: !(name in MARKS), disabled: !(name in MARKS), onchange: refresh });
  const icon = shape(label, "svg", { viewBox: "-32 -16 64 32", "aria-hidden": true });
  const ours = { d: "M-15-12l30 12-30 12z", class: "output head" };
  shape(icon, "path", name in MARKS ? { d: MARKS[name], class: "overlay" } : ours);
  label.append(name);
  add(row, "td");
  add(row, "td", { className: "number" });
}

/** Move a tip, to as many decimals as a pixel is worth, so that 0 and exact opposites can be hit. */
function moveTip(i, point, finer = 0) {
  const decimals = Math.max(0, Math.ceil(-Math.log10(picture.extent / 100))) + finer;
  const within = (value) => Math.max(-LARGEST, Math.min(LARGEST, value));
  gradients[i].forEach((field, k) => field.set(within(Number(point[k].toFixed(decimals)))));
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
    const moved = gradients[rowOf(event)].map(({ value }, k) => value + step * KEYS[event.key][k]);
    moveTip(rowOf(event), moved, 2);
  };
}

function zoom(factor) {
  extent = factor && Math.min(10 * LARGEST, Math.max(1 / LARGEST, (extent ?? picture?.extent ?? 1) * factor));
  refresh();
}

/** Ask afresh, since the picture on the screen may not have caught up with the fields. */
async function save() {
  const reply = await ask();
  if (reply.error) return showError(reply.error);
  const file = new Blob([reply.case], { type: "application/json" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "pcd-case.json" });
  link.click();
  URL.revokeObjectURL(link.href);
}

function loadPreset(name) {
  const preset = presets.get(name);
  while (gradients.length) removeGradient();
  preset.rows.forEach(addGradient);
  tau.set(preset.tau);
  $("dtype").value = preset.dtype;
  extent = preset.extent ?? null;
  edited(name);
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
$("tau").oninput = () => {
  tau.set($("tau").value);
  edited();
};
$("preset").onchange = () => loadPreset($("preset").value);
$("dtype").onchange = () => edited();
$("add").onclick = () => {
  addGradient(NEW_GRADIENTS[gradients.length - 2]);
  edited();
};
$("remove").onclick = () => {
  removeGradient();
  edited();
};
$("zoom-in").onclick = () => zoom(2 / 3);
$("zoom-out").onclick = () => zoom(3 / 2);
$("fit").onclick = () => zoom(null);
$("save").onclick = save;
new ResizeObserver(() => picture && view() && !asking && show()).observe($("plane"));
loadPreset(presets.keys().next().value);
