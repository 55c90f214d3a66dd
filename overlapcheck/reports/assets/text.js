// A trace's strings reach the page through `element` and Plotly through `plotlyText`, and in no other way.

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/** @returns {any[]} */
function selectAll(selector, root = document) {
  return Array.from(root.querySelectorAll(selector));
}

// Plotly reads some HTML in its labels, and %{...} in its templates.
function plotlyText(text) {
  return text.replace(/[&<>%$]/g, (letter) => `&#${letter.charCodeAt(0)};`);
}

// Three figures, or with `digits` 0 a whole number.
function figures(value, digits = 3) {
  return !digits || Math.abs(value) >= 99.95 ? Math.round(value).toLocaleString("en-US") : value.toPrecision(digits);
}

/** @returns {[number, string]} */
function timeUnit(ns) {
  const size = Math.abs(ns);
  return size >= 999.5e6 ? [1e9, "s"] : size >= 999.5e3 ? [1e6, "ms"] : [1e3, "µs"];
}

function duration(ns) {
  if (Math.abs(ns) < 999.5) return `${Math.round(ns)} ns`;
  const [scale, unit] = timeUnit(ns);
  return `${figures(ns / scale)} ${unit}`;
}

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power ? `${figures(bytes / 1024 ** power)} ${["", "KiB", "MiB", "GiB"][power]}` : `${bytes} B`;
}

function shortened(text, letters) {
  return text.length <= letters ? text : `${text.slice(0, letters - 1)}…`;
}

function counted(count, noun) {
  return `${figures(count, 0)} ${noun}${count === 1 ? "" : "s"}`;
}

function percent(share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function placeText({ file, line }) {
  return file && line ? `${file}:${line}` : file;
}

// On a phone a wide table becomes a list, in which each cell needs its column's heading.
function labelCells(table) {
  const [headings, ...rows] = table.rows;
  table.classList.toggle("wide", headings.cells.length > 4);
  for (const row of rows) for (const cell of row.cells) cell.dataset.label = headings.cells[cell.cellIndex]?.textContent;
}

// Looks up the page's CSS colours, once each.
function palette() {
  const style = getComputedStyle(document.documentElement);
  const known = {};
  return (name) => (known[name] ??= style.getPropertyValue(`--${name}`).trim());
}

function translucent(colour, opacity) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return `rgba(${red},${green},${blue},${opacity})`;
}
