// Waves, and each drive's way through its cartridge: the tape's length runs across, and its wraps down.

import { count, html, quiet, span, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [400, 190, 30, 8, 6, 20];
const FEWEST_WRAPS = 8;
const MOST_RULES = 40;
/** Finished paths fill the row up to this many. */
const ROW_PATHS = 3;

function drawing({ legs, wraps, extents_done }, isLive) {
  const last = Math.min(wraps - 1, Math.max(FEWEST_WRAPS - 1, ...legs.map((leg) => leg.to.wrap)));
  const x = (along) => (LEFT + (WIDTH - LEFT - RIGHT) * along).toFixed(1);
  const y = (wrap) => TOP + ((HEIGHT - TOP - BOTTOM) * (Math.min(wrap, last) + 0.5)) / (last + 1);
  const point = ({ along, wrap }) => `${x(along)} ${y(wrap).toFixed(1)}`;

  // Reading turns at the end of each wrap.
  const serpentine = ({ from, to }) => {
    let outline = `M${point(from)}`;
    for (let wrap = from.wrap; wrap < Math.min(to.wrap, last); wrap++) {
      outline += `H${x(1 - (wrap % 2))}V${y(wrap + 1)}`;
    }
    return `${outline}L${point(to)}`;
  };
  const state = (index) => (index < extents_done ? "done" : isLive && index === extents_done ? "now" : "ahead");
  const locates = legs.slice(1).map((leg, index) => `M${point(legs[index].to)}L${point(leg.from)}`);
  const reads = legs.map((leg, index) => {
    const tip = svg(
      "title",
      {},
      `${index + 1}: blocks ${leg.from.block} to ${leg.to.block}, from wrap ${leg.from.wrap}`,
    );
    return svg("path", { class: `leg ${state(index)}`, d: serpentine(leg) }, tip);
  });
  const stride = Math.ceil((last + 1) / MOST_RULES);
  const rules = Array.from({ length: Math.floor(last / stride) + 1 }, (_, n) => `M${x(0)} ${y(n * stride)}H${x(1)}`);
  const head = isLive && legs[extents_done]?.from;
  const label = (wrap) => svg("text", { x: LEFT - 6, y: y(wrap) + 4, "text-anchor": "end" }, String(wrap));
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The path over the wraps" },
    svg("path", { class: "rule", d: rules.join("") }),
    [0, Math.floor(last / 2), last].map(label),
    svg("text", { x: x(0), y: HEIGHT - 4 }, "load point"),
    svg("text", { x: x(0.5), y: HEIGHT - 4, "text-anchor": "middle" }, `wraps 0 to ${last}, of ${wraps}`),
    svg("text", { x: x(1), y: HEIGHT - 4, "text-anchor": "end" }, "far end"),
    svg("path", { class: "locate", d: locates.join("") }),
    reads,
    head && svg("circle", { class: "head", cx: x(head.along), cy: y(head.wrap), r: 5 }),
  );
}

function figure({ path, isLive }) {
  const { barcode, drive, media, extents, extents_done, legs } = path;
  const cut = legs.length < extents && `, the first ${legs.length} drawn`;
  return html(
    "figure",
    { class: isLive ? "live" : "ended" },
    html(
      "figcaption",
      {},
      span("", span("code", barcode), span("quiet", ` ${media} in ${drive}`)),
      span("quiet", !isLive && "ended, ", `${extents_done} of ${count(extents, "extent")}`, cut),
    ),
    drawing(path, isLive),
  );
}

/** A node lists each drive's paths newest first. */
export function livePath(node, drive) {
  const path = node.paths.find((path) => path.drive === drive.serial);
  return path && drive.wave && path.wave === drive.wave && path.barcode === drive.barcode ? path : null;
}

export function waves(nodes) {
  const live = nodes.flatMap((node) => node.drives.flatMap((drive) => livePath(node, drive) ?? []));
  const ended = nodes.flatMap((node) => node.paths).filter((path) => !live.includes(path));
  const shown = [...live, ...ended.slice(0, Math.max(0, ROW_PATHS - live.length))];
  const chip = (node, { id, kind }) =>
    html("span", { class: "badge", title: id }, `${kind} `, span("code", id.slice(0, 8)), ` on ${node.name}`);
  const running = nodes.flatMap((node) => node.waves.map((wave) => chip(node, wave)));
  return [
    running.length ? html("p", { class: "chips" }, running) : quiet("No wave is running."),
    html(
      "div",
      { class: "paths" },
      shown.map((path) => figure({ path, isLive: live.includes(path) })),
    ),
  ];
}
