// Collections, their branches and versions, and a version's files.

import { ask } from "./api.js";
import { byId, count, draw, html, number, quiet, size, span, table, time } from "./dom.js";

const PAGE_ROWS = 200;

/** What is open is not in the URL, so that no name enters the browser's history. */
const chosen = { collection: null, version: null, versionRows: PAGE_ROWS };
let listed = null;

const link = (text, isCurrent, click) =>
  html("button", { type: "button", class: "link", "aria-current": isCurrent, click }, text);

function choose(change) {
  Object.assign(chosen, change);
  dispatchEvent(new Event("refresh"));
}

function heads({ all, collection }) {
  if (!all.length) return quiet("There is no collection that this token may read.");
  const open = (name) => () => choose({ collection: name, version: null, versionRows: PAGE_ROWS });
  const row = (head) => [
    link(head.collection, head.collection === collection, open(head.collection)),
    number(head.files),
    size(head.bytes),
    time(head.time),
  ];
  return table(["Name", ">Files", ">Size", "Changed"], all.map(row));
}

function versions({ description, all, version, versionRows }) {
  const { collection, branches, holds } = description;
  const branch = ({ name, head, holder }) =>
    span("badge", span("code", name), head !== null && ` at ${head}`, holder && `, leased to ${holder}`);
  const hold = ([name, reason]) => span("badge warn", `hold ${name}: ${reason}`);
  const row = (it) => [
    link(`@${it.version}`, it.version === version, () => choose({ version: it.version })),
    [span("code", it.branch), it.parent !== null && span("quiet", ` from @${it.parent}`)],
    number(it.files),
    size(it.bytes),
    time(it.time),
    [
      it.tags.map((tag) => span("badge reading", tag)),
      !it.committed && span("badge warn", "not yet on tape"),
      it.expired && span("badge", "expired"),
      it.withdrawn > 0 && span("badge warn", `${it.withdrawn} withdrawn`),
      span("name", it.note),
    ],
  ];
  return [
    html("h2", {}, span("name", collection)),
    html("p", { class: "chips" }, span("quiet", "Branches"), branches.map(branch), Object.entries(holds).map(hold)),
    table(["Version", "Branch", ">Files", ">Size", "Made", "Tags and note"], all.slice(0, versionRows).map(row)),
    all.length > versionRows && link("Older versions", false, () => choose({ versionRows: versionRows + PAGE_ROWS })),
  ];
}

function fileRow({ path, size: bytes, sha256, on }) {
  return [
    span("name", path),
    size(bytes),
    html("span", { class: "code", title: sha256 }, sha256.slice(0, 16)),
    span("code", Object.keys(on.data).join(" ")),
    on.damaged ? span("badge bad", "damaged") : time(on.verified),
  ];
}

/** The planner's pages are long, so one of them lasts for several of the console's. */
async function listFiles(into, source, prefix, page = { files: [], next: undefined }, skip = 0) {
  into.replaceChildren(quiet("Listing…"));
  try {
    if (skip >= page.files.length) {
      [page, skip] = [await ask("report", { source, pick: { prefix }, after: page.next }), 0];
    }
    const rows = page.files.slice(skip, skip + PAGE_ROWS).map(fileRow);
    const headings = ["Path", ">Size", "SHA-256", "Cartridges", "Verified"];
    into.replaceChildren(rows.length ? table(headings, rows) : quiet("There is no such file."));
    if (skip + PAGE_ROWS < page.files.length || page.next) {
      into.append(link("Next files", false, () => listFiles(into, source, prefix, page, skip + PAGE_ROWS)));
    }
  } catch (error) {
    into.replaceChildren(html("p", { class: "bad" }, error.message));
  }
}

function showFiles(version) {
  const source = `${version.collection}@${version.version}`;
  const key = `${source} ${version.files} ${version.withdrawn}`;
  if (listed === key) return;
  listed = key;
  let list = html("div", {});
  const narrow = ({ target }) => {
    // A listing that is still on its way then fills an element that is no longer shown.
    const old = list;
    list = html("div", {});
    old.replaceWith(list);
    listFiles(list, source, target.value || null);
  };
  const filter = html("input", {
    type: "search",
    placeholder: "Folder or file",
    "aria-label": "Folder or file",
    change: narrow,
  });
  const title = html("h2", {}, span("name", source), span("key", count(version.files, "file")), filter);
  byId("files").replaceChildren(title, list);
  listFiles(list, source, null);
}

export async function showCollections() {
  const all = await ask("collections", {});
  const head = all.find((head) => head.collection === chosen.collection) ?? all[0];
  const collection = head?.collection;
  draw("heads", { all, collection }, heads);
  if (!head) return;
  const [description, history] = await Promise.all([ask("describe", { collection }), ask("versions", { collection })]);
  history.sort((a, b) => b.version - a.version);
  const version = history.find((it) => it.version === chosen.version) ?? head;
  draw("versions", { description, all: history, version: version.version, versionRows: chosen.versionRows }, versions);
  showFiles(version);
}
