// Builds elements and formats figures. A string only ever becomes a text node or an attribute's value.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

/** An attribute whose value is a function is a listener. */
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const span = (style, ...children) => html("span", { class: style }, children);

export const quiet = (...children) => html("p", { class: "quiet" }, children);

/** A heading that starts with > is over figures, which are set to the right. */
export function table(headings, rows) {
  const style = (column) => ({ class: headings[column].startsWith(">") ? "figure" : "" });
  const head = headings.map((heading, column) => html("th", style(column), heading.replace(">", "")));
  const row = (cells) => cells.map((cell, column) => html("td", style(column), cell));
  const body = rows.map((cells) => html("tr", {}, row(cells)));
  return html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body));
}

const drawn = new Map();

/** Leaves the element alone while its data is the same, so that selections and tooltips last. */
export function draw(id, data, render) {
  const text = JSON.stringify(data);
  if (drawn.get(id) === text) return;
  byId(id).replaceChildren(...present([render(data)]));
  drawn.set(id, text);
}

export const number = (value) =>
  value.toLocaleString("en", { maximumSignificantDigits: value < 100 ? 3 : undefined, maximumFractionDigits: 0 });

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(6, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${number(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB", "EB"][power]}`;
}

export const time = (stamp) => (stamp ? `${stamp.slice(0, 19).replace("T", " ")}Z` : "");

export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
