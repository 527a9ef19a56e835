// The fused score over time, against its thresholds.
import { clock, signed } from "./words.js";

const SHORTEST_S = 15;
const LEFT = 38;
const BOTTOM = 20;

export function drawChart(canvas, scores, thresholds, marks) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const values = scores.map(([, llr]) => llr ?? 0);
  const high = Math.max(thresholds.accept + 3, ...values) + 1;
  const low = Math.min(thresholds.reject - 3, ...values) - 1;
  const first = scores[0]?.[0] > SHORTEST_S ? scores[0][0] : 0;
  const last = Math.max(first + SHORTEST_S, scores.at(-1)?.[0] ?? 0);
  const x = (seconds) => LEFT + ((seconds - first) / (last - first)) * (width - LEFT - 6);
  const y = (llr) => ((high - llr) / (high - low)) * (height - BOTTOM);

  function line(points, name, thickness = 1, dashes = []) {
    Object.assign(pen, { strokeStyle: colour(name), lineWidth: thickness, lineJoin: "round" });
    pen.setLineDash(dashes);
    pen.beginPath();
    points.forEach((point, n) => point && pen[points[n - 1] ? "lineTo" : "moveTo"](...point));
    pen.stroke();
  }
  function label(text, left, top, name, textAlign) {
    Object.assign(pen, { fillStyle: colour(name), textAlign, textBaseline: "middle", font: "11px system-ui, sans-serif" });
    pen.fillText(text, left, top);
  }

  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const [name, edge, inward] of [["accept", high, -9], ["reject", low, 10]]) {
    const at = y(thresholds[name]);
    Object.assign(pen, { fillStyle: colour(name), globalAlpha: 0.08 });
    pen.fillRect(LEFT, at, width - LEFT, y(edge) - at);
    pen.globalAlpha = 1;
    line([[LEFT, at], [width, at]], name, 1, [4, 4]);
    label(signed(thresholds[name]), LEFT - 6, at, name, "right");
    label(name, LEFT + 6, at + inward, name, "left");
  }
  line([[LEFT, y(0)], [width, y(0)]], "line");
  label("0", LEFT - 6, y(0), "soft", "right");
  const step = [5, 10, 15, 30, 60, 120, 300, 900].find((each) => (last - first) / each <= 5) ?? 3600;
  for (let seconds = Math.ceil(first / step) * step; x(seconds) < width - 14; seconds += step) {
    label(clock(seconds), x(seconds), height - 7, "soft", "center");
  }
  for (const seconds of marks.filter((each) => each >= first)) line([[x(seconds), 0], [x(seconds), y(low)]], "alert", 1.5);
  const points = scores.map(([seconds, llr]) => llr != null && [x(seconds), y(llr)]);
  line(points, "main", 2);
  if (points.at(-1)) {
    pen.fillStyle = colour("main");
    pen.beginPath();
    pen.arc(...points.at(-1), 4, 0, 2 * Math.PI);
    pen.fill();
  }
}
