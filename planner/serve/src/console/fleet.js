// The plant: its figures, drives and slots.

import { ask, askSeldom } from "./api.js";
import { chart, gbPerDriveHour } from "./chart.js";
import { byId, count, draw, html, number, quiet, size, span, sum, table } from "./dom.js";
import { livePath, waves } from "./waves.js";

const RESTING = ["empty", "idle"];

function safety({ collections, fragments_to_repair, bytes_not_on_tape }) {
  const margin = Math.min(...collections.map((collection) => collection.margin));
  if (margin === Infinity) return ["none", "nothing is on tape yet"];
  if (margin < 0) return ["data lost", "see entail status", "bad"];
  if (collections.some((collection) => collection.stripes_short > 0)) {
    return [count(margin, "cartridge"), `${count(fragments_to_repair, "fragment")} to repair`, "bad"];
  }
  return [count(margin, "cartridge"), `${size(bytes_not_on_tape)} not yet on tape`];
}

function figures({ nodes, total, status }) {
  const up = nodes.filter((node) => node.up);
  const drives = up.flatMap((node) => node.drives);
  const ofHealth = (field) => sum(up, (node) => node.health[field]);
  const rate = gbPerDriveHour(total);
  const modelled = nodes.some((node) => node.health?.simulated) ? ", modelled" : "";
  const busy = drives.filter((drive) => !RESTING.includes(drive.activity));
  const stage = Math.round((100 * ofHealth("stage_used_tiles")) / (ofHealth("stage_tiles") || 1));
  const tile = (title, value, note, style = "") =>
    html("div", { class: `card ${style}` }, span("quiet", title), html("strong", {}, value), span("quiet", note));
  return [
    tile("GB per drive-hour", rate ? number(rate) : "–", `${size(total.delivered_bytes)} delivered${modelled}`),
    tile("To and from tape", `${size(sum(drives, (drive) => drive.bytes_per_s))}/s`, `stage ${stage}% full`),
    tile("Drives at work", `${busy.length} of ${drives.length}`, `${count(ofHealth("queued_mounts"), "mount")} queued`),
    tile(
      "Nodes up",
      `${up.length} of ${nodes.length}`,
      `${count(ofHealth("running_waves"), "wave")} running`,
      up.length < nodes.length || !up.length ? "bad" : "",
    ),
    tile("Margin", ...safety(status)),
  ];
}

function drives(nodes) {
  if (!nodes.length) return quiet("No node has announced itself. Start one with entail node --planner URL.");
  const row = (node, drive) => {
    const path = livePath(node, drive);
    const faults = [drive.service !== "ready" && drive.service, drive.reason, ...drive.alerts].filter(Boolean);
    return [
      span("code", drive.serial),
      node.name,
      [
        node.up ? span(`badge ${drive.activity}`, drive.activity) : span("badge bad", "node down"),
        faults.map((fault) => span("badge bad", fault)),
      ],
      span("code", drive.barcode),
      path && html("progress", { max: path.extents, value: path.extents_done, "aria-label": "Extents read" }),
      node.up && drive.bytes_per_s > 0 && `${size(drive.bytes_per_s)}/s`,
      size(drive.read_bytes),
      size(drive.written_bytes),
      number(drive.mounts),
      number(drive.backhitches),
    ];
  };
  return [
    nodes.map((node) => node.problem && html("p", { class: "bad" }, node.problem)),
    table(
      ["Drive", "Node", "Doing", "Cartridge", "Progress", ">Rate", ">Read", ">Written", ">Mounts", ">Backhitches"],
      nodes.flatMap((node) => node.drives.map((drive) => row(node, drive))),
    ),
  ];
}

function slots({ libraries, cartridges }) {
  const known = new Map(cartridges.map((cartridge) => [cartridge.barcode, cartridge]));
  const cell = ({ address, kind, barcode }) => {
    const { state, used_bytes } = known.get(barcode) ?? {};
    const holds = barcode === null ? "empty" : barcode || "no barcode";
    const title = `${kind} ${address}: ${holds}${state ? `, ${state}, ${size(used_bytes)}` : ""}`;
    const style = barcode === null ? "vacant" : used_bytes ? "used" : "blank";
    return html("li", { class: style, title }, barcode === "" ? "?" : barcode);
  };
  const group = (all, kind) => {
    const own = all.filter((slot) => slot.kind === kind);
    const full = own.filter((slot) => slot.barcode !== null).length;
    if (!own.length || (kind === "picker" && !full)) return null;
    const list = html("ul", { class: all.length > 120 ? "slots dense" : "slots" }, own.map(cell));
    return html("div", { class: "rack" }, span("quiet", `${kind}s ${full}/${own.length}`), list);
  };
  return libraries.map(({ name, site, slots }) => [
    html("h3", {}, name, span("quiet", site !== name && ` at ${site}`)),
    slots.length
      ? ["drive", "picker", "slot", "mail slot"].map((kind) => group(slots, kind))
      : quiet("No slots to show."),
  ]);
}

/** A node that is down, or goes down now, is shown as last heard. */
async function withDetail(node) {
  const bare = { ...node, drives: node.health?.drives ?? [], slots: [], paths: [], waves: [] };
  if (!node.up) return bare;
  const detail = await ask(`fleet/${encodeURIComponent(node.name)}`).catch((error) => ({ problem: error.message }));
  return { ...bare, ...detail };
}

export async function showPlant() {
  const [fleet, throughput, status, cartridges] = await Promise.all([
    ask("fleet"),
    ask(`throughput?seconds=${byId("period").value}`),
    askSeldom("status"),
    askSeldom("cartridges"),
  ]);
  const nodes = await Promise.all(fleet.nodes.map(withDetail));
  const libraries = nodes.map(({ name, site, slots }) => ({ name, site, slots }));
  const activity = nodes.map((node) => ({
    name: node.name,
    paths: node.paths,
    waves: node.waves.map(({ id, kind }) => ({ id, kind })),
    drives: node.drives.map(({ serial, wave, barcode }) => ({ serial, wave, barcode })),
  }));
  byId("modelled").hidden = !nodes.some((node) => node.health?.simulated);
  draw("figures", { nodes, total: throughput.total, status }, figures);
  draw("drives", nodes, drives);
  draw("waves", activity, waves);
  draw("chart", throughput, chart);
  draw("slots", { libraries, cartridges }, slots);
}
