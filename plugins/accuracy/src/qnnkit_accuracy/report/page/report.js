
"use strict";
const report = JSON.parse(document.getElementById("data").textContent);
const layers = report.layers.map((layer, index) => ({ ...layer, index }));
const FLOAT16_MAX = 65504, BEYOND = 1e300, ROW_HEIGHT = 28, ROWS_DRAWN = 60;
const STATUSES = { ok: "sound", inherited: "inherited", absorbed: "absorbed", unfused: "breaks unless fused", cause: "cause" };
const COST_COLOURS = { weights: "device", activation: "unfused" };

const find = (selector) => document.querySelector(selector);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const whole = (number) => Math.round(number).toLocaleString("en");
const magnitude = (x) => (x >= 1e7 || (x && x < 0.001) ? x.toExponential(2) : x >= 1000 ? whole(x) : `${+x.toPrecision(3)}`);
const decibels = (x) => (x === null ? "" : x >= BEYOND ? "exact" : x <= -BEYOND ? "not finite" : `${x.toFixed(1)} dB`);
const anyHas = (key) => layers.some((layer) => layer[key] !== null);

// A string among the children becomes a text node, never markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function describe({ layers, samples, outputs }) {
  const worst = [...outputs].sort((a, b) => !a[2] - !b[2] || a[1] - b[1]).slice(0, 3)
    .map(([name, sqnr, mismatch]) => `${name}: ${mismatch ?? decibels(sqnr)}`);
  return [`${whole(layers.length)} tensors`, `${whole(samples)} sample${samples > 1 ? "s" : ""}`, ...worst].join(" · ");
}

function showText() {
  const paragraphs = (texts) => texts.map((text) => make("p", {}, text));
  Object.assign(find("#verdict"), { textContent: report.verdict, className: report.ok ? "ok" : "" });
  find("#summary").append(...paragraphs([describe(report), ...report.remarks]));
  find("#advice").append(...paragraphs(report.advice));
  find("#advice").hidden = !report.advice.length;
  if (!report.repair) return;
  const { reason, changes } = report.repair, { repaired } = report;
  const outcome = repaired ? `${repaired.verdict} ${describe(repaired)}` : reason ? `There is no exact repair: ${reason}` : "Nothing needs rescaling.";
  find("#summary").append(...paragraphs([repaired ? `Repaired: ${outcome}` : outcome]));
  find("#repair").append(make("ul", {}, ...changes.map((change) => make("li", {}, change))));
  find("#repair").hidden = !repaired;
}

function showFindings() {
  const groups = new Map();
  for (const { severity, kind, node, tensor, message } of report.findings) {
    const layer = () => layers.find((each) => each.tensor === tensor) ?? layers.find((each) => each.node === node);
    const link = node === null ? "" : make("button", { onclick: () => table.reveal(layer()) }, node);
    const row = make("div", { className: "finding" }, make("span", { className: `badge ${severity}` }, severity));
    row.append(make("span", {}, kind), make("p", {}, link, message));
    const key = `${severity} ${kind}`;
    if (!groups.has(key)) groups.set(key, { shown: severity === "fault" ? 5 : 1, rows: [] });
    groups.get(key).rows.push(row);
  }
  for (const { shown, rows } of groups.values()) {
    const more = make("details", {}, make("summary", {}, `${whole(rows.length - shown)} more like it`));
    rows.slice(shown).forEach((row) => more.append(row));
    find("#findings").append(...rows.slice(0, shown), rows.length > shown ? more : "");
  }
  if (!groups.size) find("#findings").append("None.");
}

// Draws values along the model's depth, between the first and the last of some ticks.
class Chart {
  constructor(canvas, ticks, label) {
    const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    Object.assign(canvas, { width: width * ratio, height: height * ratio });
    const [low, high] = [ticks[0], ticks.at(-1)];
    [this.left, this.right, this.top, this.bottom] = [50, width - 6, 8, height - 20];
    this.step = (this.right - this.left) / Math.max(layers.length, 1);
    this.x = (index) => this.left + (index + 0.5) * this.step;
    this.y = (value) => this.bottom - ((Math.min(Math.max(value, low), high) - low) / (high - low)) * (this.bottom - this.top);
    this.pen = canvas.getContext("2d");
    this.pen.scale(ratio, ratio);
    this.pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    for (const tick of ticks) {
      this.box("rule", this.left, this.y(tick), this.right - this.left, 1);
      this.write("faint", label(tick), this.left - 7, this.y(tick) + 4, "right");
    }
    this.write("faint", "input", this.left, height - 4, "left");
    this.write("faint", "output", this.right, height - 4, "right");
    const layerAt = (event) => layers[Math.floor((event.offsetX - this.left) / this.step)];
    canvas.onmousemove = (event) => showTip(layerAt(event), canvas.offsetLeft + event.offsetX, canvas.offsetTop + event.offsetY);
    canvas.onmouseleave = () => showTip();
    canvas.onclick = (event) => table.reveal(layerAt(event));
  }

  box(name, x, y, width, height, opacity = 1) {
    Object.assign(this.pen, { fillStyle: colour(name), globalAlpha: opacity }).fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  write(name, text, x, y, textAlign) {
    Object.assign(this.pen, { fillStyle: colour(name), textAlign }).fillText(text, x, y);
  }

  dots(name, points, radius = Math.min(Math.max(this.step * 0.6, 1.2), 3.5)) {
    this.pen.fillStyle = colour(name);
    for (const [index, value] of points) {
      this.pen.beginPath();
      this.pen.arc(this.x(index), this.y(value), radius, 0, 7);
      this.pen.fill();
    }
  }

  line(name, points) {
    Object.assign(this.pen, { strokeStyle: colour(name), lineWidth: 1.5, lineJoin: "round" }).beginPath();
    points.forEach(([index, value]) => this.pen.lineTo(this.x(index), this.y(value)));
    this.pen.stroke();
    if (points.length < 50) this.dots(name, points);
  }
}

function showTip(layer, x, y) {
  const tip = find("#tip");
  if ((tip.hidden = !layer)) return;
  const figures = `reaches ${magnitude(layer.peak)} · ${decibels(layer.sqnr)} · ${STATUSES[layer.status]}`;
  tip.replaceChildren(make("b", {}, layer.node), ` ${layer.op}`, make("p", {}, figures));
  const costs = report.costs.filter((cost) => cost.node === layer.node);
  tip.append(...costs.map((cost) => make("p", {}, `outputs with only its ${cost.kind} quantized: ${decibels(cost.sqnr)}`)));
  Object.assign(tip.style, { top: `${y + 14}px`, left: `${x > tip.parentNode.clientWidth / 2 ? x - tip.offsetWidth - 12 : x + 12}px` });
}

function showKeys(selector, keys) {
  find(selector).replaceChildren(...keys.map(([name, text]) => make("span", { className: "key", style: `--colour: var(--${name})` }, text)));
}

function drawRange() {
  const sized = layers.filter((layer) => layer.peak > 0), powers = sized.map((layer) => Math.log10(layer.peak));
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), 0)), high = powers.reduce((a, b) => Math.max(a, b), 5.5);
  const stride = Math.ceil((high - low) / 7), count = Math.ceil((high - low) / stride) + 1;
  const ticks = Array.from({ length: count }, (_, i) => low + i * stride);
  const crowded = (power) => Math.abs(power - Math.log10(FLOAT16_MAX)) < (count * stride) / 16;
  const label = (power) => (crowded(power) ? "" : Math.abs(power) > 2 ? `1e${power}` : `${+(10 ** power).toPrecision(1)}`);
  const chart = new Chart(find("#range"), ticks, label);
  const limit = chart.y(Math.log10(FLOAT16_MAX)), width = chart.right - chart.left;
  chart.box("cause", chart.left, chart.top, width, limit - chart.top, 0.05);
  chart.box("cause", chart.left, limit, width, 1);
  chart.write("cause", "65,504", chart.left - 5, limit + 4, "right");
  const present = Object.entries(STATUSES).filter(([status]) => sized.some((layer) => layer.status === status));
  for (const [status] of present) {
    const points = sized.filter((layer) => layer.status === status).map((layer) => [layer.index, Math.log10(layer.peak)]);
    chart.dots(status, points, { cause: 4.5, unfused: 2.8 }[status]);
  }
  const first = sized.find((layer) => layer.status === "cause");
  if (first) {
    const [x, onTheLeft] = [chart.x(first.index), first.index > layers.length * 0.7];
    chart.box("cause", x - 0.5, chart.top + 4, 1, chart.y(Math.log10(first.peak)) - chart.top - 4);
    chart.write("cause", `first: ${first.node.slice(-48)}`, x + (onTheLeft ? -6 : 6), chart.top + 14, onTheLeft ? "right" : "left");
  }
  showKeys("#legend", present);
}

function drawSqnr() {
  const chart = new Chart(find("#sqnr"), [0, 20, 40, 60, 80], String);
  const places = new Map(layers.map((layer) => [layer.tensor, layer.index]));
  const points = (source, key) =>
    source.filter((each) => each[key] !== null && places.has(each.tensor) && (!each.fused || key === "device_sqnr") && each[key] < BEYOND)
      .map((each) => [places.get(each.tensor), each[key]]);
  const own = points(layers, "own_sqnr");
  chart.dots("absorbed", own, layers.length > 100 ? 1.2 : 2.5);
  const lines = [
    ["repaired", "after the repair", points(report.repaired?.layers ?? [], "sqnr")],
    ["ok", "whole model", points(layers, "sqnr")],
    ["device", "device", points(layers, "device_sqnr")],
    ["unfused", "against the float model", points(layers, "reference_sqnr")],
  ].filter((line) => line[2].length);
  lines.forEach(([name, , values]) => chart.line(name, values));
  const broken = points(layers, "sqnr").filter(([, sqnr]) => sqnr <= -BEYOND);
  chart.dots("cause", broken);
  showKeys("#lines", [["absorbed", "each node alone"], ...lines, ...(broken.length ? [["cause", "not finite"]] : [])]);
}

// A bar for each layer's weights, and one for its result, as high as their part in the noise.
function drawCosts() {
  if ((find("#quantization").hidden = !report.costs.length)) return;
  const noise = (cost) => 10 ** (-Math.max(cost.sqnr, -100) / 10), total = report.costs.reduce((sum, cost) => sum + noise(cost), 0) || 1;
  const top = Math.ceil(report.costs.reduce((most, cost) => Math.max(most, noise(cost) / total), 0.01) * 25) * 4;
  const chart = new Chart(find("#costs"), [0, 1, 2, 3, 4].map((quarter) => (quarter * top) / 4), (tick) => `${tick}%`);
  const places = new Map(layers.map((layer) => [layer.node, layer.index]).reverse()), width = Math.min(Math.max(chart.step, 2), 8);
  for (const cost of report.costs) {
    const [x, y] = [chart.x(places.get(cost.node) ?? 0), chart.y((100 * noise(cost)) / total)];
    chart.box(COST_COLOURS[cost.kind], cost.kind === "weights" ? x - width : x, y, width, chart.bottom - y);
  }
  showKeys("#kinds", [[COST_COLOURS.weights, "weights"], [COST_COLOURS.activation, "activations"]]);
}

// Only the rows in view exist, so any number of layers scrolls, sorts and filters at once.
class Table {
  columns = [
    { key: "index", title: "#", width: 64, kind: "number", format: whole },
    { key: "node", title: "node", kind: "name" },
    { key: "op", title: "op", width: 190, format: (op, layer) => op + (layer.fused ? " (fused)" : "") },
    { key: "shape", title: "shape", width: 140, format: (shape) => shape.join("×"), order: (shape) => shape.reduce((a, b) => a * b, 1) },
    { key: "peak", title: "magnitude", width: 100, kind: "number", format: magnitude },
    { key: "sqnr", title: "SQNR", width: 90, kind: "number", format: decibels },
    { key: "own_sqnr", title: "alone", width: 90, kind: "number", format: decibels },
    { key: "device_sqnr", title: "device", width: 90, kind: "number", format: decibels },
    { key: "reference_sqnr", title: "vs float", width: 90, kind: "number", format: decibels },
    { key: "clipped", title: "clipped", width: 80, kind: "number", format: (x) => (x === null ? "" : `${(100 * x).toFixed(2)}%`) },
    { key: "status", title: "status", width: 150, kind: "status", format: (status) => STATUSES[status], order: (status) => -Object.keys(STATUSES).indexOf(status) },
  ].filter((column) => anyHas(column.key));

  constructor() {
    [this.sorted, this.direction] = [this.columns[0], 1];
    for (const column of this.columns) {
      column.header = make("th", { className: column.kind ?? "", style: column.width ? `width: ${column.width}px` : "" });
      column.header.append(make("button", { onclick: () => this.sort(column) }, column.title));
      find("thead tr").append(column.header);
    }
    find("#status").append(...Object.entries(STATUSES).map(([value, text]) => make("option", { value }, text)));
    find("#filter").oninput = find("#status").oninput = () => this.select();
    find("#scroller").onscroll = () => this.draw();
    this.select();
  }

  sort(column) {
    [this.sorted, this.direction] = [column, column === this.sorted ? -this.direction : column.key === "peak" ? -1 : 1];
    for (const each of this.columns) each.header.ariaSort = each !== column ? null : this.direction > 0 ? "ascending" : "descending";
    this.select();
  }

  select() {
    const [words, status] = [find("#filter").value.toLowerCase().split(/\s+/), find("#status").value];
    const matches = (layer) => words.every((word) => `${layer.node} ${layer.op} ${layer.tensor}`.toLowerCase().includes(word));
    const { key, order = (value) => value } = this.sorted ?? {};
    this.rows = layers.filter((layer) => (!status || layer.status === status) && matches(layer));
    this.rows.sort((a, b) => {
      if (a[key] === null || b[key] === null) return (a[key] === null) - (b[key] === null);
      return this.direction * ((order(a[key]) > order(b[key])) - (order(a[key]) < order(b[key])));
    });
    find("#count").textContent = `${whole(this.rows.length)} of ${whole(layers.length)}`;
    find("#scroller").scrollTop = 0;
    this.draw();
  }

  reveal(layer) {
    if (!layer) return;
    [this.chosen, find("#filter").value, find("#status").value] = [layer, "", ""];
    this.select();
    find("#scroller").scrollTop = (this.rows.indexOf(layer) - 3) * ROW_HEIGHT;
    this.draw();
    find("#layers").scrollIntoView({ behavior: "smooth" });
  }

  draw() {
    const first = Math.max(Math.floor(find("#scroller").scrollTop / ROW_HEIGHT) - ROWS_DRAWN / 3, 0);
    const visible = this.rows.slice(first, first + ROWS_DRAWN);
    const gap = (count) => make("tr", { style: `height: ${count * ROW_HEIGHT}px` });
    find("tbody").replaceChildren(gap(first), ...visible.map((layer) => this.row(layer)), gap(this.rows.length - first - visible.length));
  }

  row(layer) {
    const row = make("tr", { className: layer === this.chosen ? "chosen" : "", title: `${layer.node} → ${layer.tensor}` });
    row.dataset.status = layer.status;
    for (const { key, kind = "", format = String } of this.columns) row.append(make("td", { className: kind }, format(layer[key], layer)));
    return row;
  }
}

const table = new Table();
const drawCharts = () => (drawRange(), drawSqnr(), drawCosts());
showText();
showFindings();
drawCharts();
addEventListener("resize", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
