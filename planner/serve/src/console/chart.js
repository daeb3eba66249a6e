// GB per drive-hour over time.

import { number, quiet, size, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [620, 170, 44, 8, 20];

export const gbPerDriveHour = ({ delivered_bytes, drive_seconds }) =>
  drive_seconds > 0 ? delivered_bytes / 1e9 / (drive_seconds / 3600) : null;

function ago(seconds) {
  if (seconds === 0) return "now";
  return seconds > 3600 ? `−${number(seconds / 3600)} h` : `−${number(seconds / 60)} min`;
}

/** The least round number that is no less than `value`. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

export function chart({ spans, span_seconds, total }) {
  if (total.delivered_bytes === 0) return quiet("Nothing has been recalled in this time.");
  const rates = spans.map(gbPerDriveHour);
  const soFar = { delivered_bytes: 0, drive_seconds: 0 };
  const means = spans.map((span) => {
    soFar.delivered_bytes += span.delivered_bytes;
    soFar.drive_seconds += span.drive_seconds;
    return gbPerDriveHour(soFar);
  });
  const top = roundUp(Math.max(...rates, ...means) || 1);
  const step = (WIDTH - LEFT) / spans.length;
  const x = (index) => LEFT + index * step;
  const y = (rate) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - rate / top);

  const grid = [0, top / 2, top].map((rate) => [
    svg("path", { class: "rule", d: `M${LEFT} ${y(rate)}H${WIDTH}` }),
    svg("text", { x: LEFT - 6, y: y(rate) + 4, "text-anchor": "end" }, number(rate)),
  ]);
  const times = ["start", "middle", "end"].map((anchor, half) => {
    const index = (spans.length * half) / 2;
    const label = ago((spans.length - index) * span_seconds);
    return svg("text", { x: x(index), y: HEIGHT - 4, "text-anchor": anchor }, label);
  });
  const bar = (rate, index) => {
    const { delivered_bytes, drive_seconds } = spans[index];
    const tip = `${number(rate)}: ${size(delivered_bytes)} in ${number(drive_seconds)} drive-seconds`;
    const place = { x: x(index) + 1, y: y(rate), width: step - 2, height: y(0) - y(rate) };
    return svg("rect", { class: "span", rx: 1.5, ...place }, svg("title", {}, tip));
  };
  const points = means.flatMap((rate, index) => (rate === null ? [] : [x(index + 0.5), y(rate)]));
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "GB per drive-hour over time" },
    grid,
    times,
    rates.map((rate, index) => rate && bar(rate, index)),
    svg("polyline", { class: "mean", points: points.join(" ") }),
  );
}
