// The data, and the only ways in which elements are made. A string always becomes a text node.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = new Map(data.nodes.map((node) => [node.id, node]));
for (const node of data.nodes) {
  const isTest = node.type === "test" || node.type === "unit_test";
  Object.assign(node, { isTest, children: [], tests: [], last: node.runs.at(-1) });
  node.status = node.error ? "error" : (node.last?.status ?? "not run");
  node.kind = node.type === "model" ? String(node.materialized).replaceAll("_", " ") : node.type.replaceAll("_", " ");
  node.parents = node.parents.map((id) => byId.get(id)).filter(Boolean);
  const texts = [node.name, node.kind, node.path, node.description, ...node.tags];
  node.text = [...texts, ...node.columns.map((column) => column.name)].join("\n").toLowerCase();
}
for (const node of data.nodes) {
  for (const parent of node.parents) (node.isTest ? parent.tests : parent.children).push(node);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const greatest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
const count = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const moment = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
const share = (part, whole) => (part > 0 && part < whole / 1000 ? "<0.1%" : `${+((100 * part) / (whole || 1)).toFixed(1)}%`);

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const TONES = { success: "good", pass: "good", warn: "warn", fail: "bad", error: "bad", "partial success": "bad" };
const tone = (status) => TONES[status] ?? "idle";
const worstFirst = (a, b) => {
  const rank = (node) => ["bad", "warn", "idle", "good"].indexOf(tone(node.status));
  return rank(a) - rank(b);
};

const address = (node) => `#node/${encodeURIComponent(node.id)}`;
const link = (node) => html("a", { href: address(node) }, node.name);
const links = (nodes) => nodes.map((node, at) => [at > 0 && ", ", link(node)]);
const badge = (status) => html("span", { class: `badge ${tone(status)}` }, status);
const note = (...text) => html("p", { class: "note" }, text);
const card = (name, title, ...body) => html("section", { class: "card", "data-card": name }, html("h2", {}, title), body);

/** The element's class for the colour of a node's kind. */
function family(node) {
  if (node.type === "source" || node.type === "seed") return "input";
  if (["incremental", "materialized view", "dynamic table", "snapshot"].includes(node.kind)) return "growing";
  return node.kind === "table" ? "stored" : "virtual";
}

/** Fills a namespace a page at a time, and gives the button that adds the next. */
function paged(namespace, items, perPage, render) {
  let shown = 0;
  const more = html("button", { class: "more", click: extend });
  function extend() {
    namespace.append(...items.slice(shown, (shown += perPage)).map(render));
    more.textContent = `Show more (${count(items.length - shown)} left)`;
    more.hidden = shown >= items.length;
  }
  extend();
  return more;
}

/** Each column is a heading, what gives an item's cell, and optionally a class. */
function grid(items, columns) {
  const head = html("tr", {}, columns.map(([title, , kind]) => html("th", { scope: "col", class: kind }, title)));
  const row = (item) => html("tr", {}, columns.map(([, cell, kind]) => html("td", { class: kind }, cell(item))));
  const body = html("tbody");
  const more = paged(body, items, 100, row);
  return [html("div", { class: "scroll" }, html("table", {}, html("thead", {}, head), body)), more];
}

function tiles(figures) {
  const tile = ([name, value, kind]) => html("div", { class: kind }, html("dt", {}, name), html("dd", {}, value));
  return html("dl", { class: "tiles" }, figures.filter(Boolean).map(tile));
}

function legend(entries) {
  return html("p", { class: "legend" }, entries.map(([kind, text]) => html("span", {}, html("i", { class: kind }), text)));
}

