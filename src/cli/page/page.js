// The script of a job's page. It fetches /status.json once a second and draws it. `cli/view.rs` describes that data.
// Text enters the page only as text nodes, never as HTML.
"use strict";

// Building elements

const byId = (id) => document.getElementById(id);

function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return populate(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces the children of `element`, unless they would not change or the user is selecting text in them. */
function setContent(element, ...children) {
  const selection = getSelection();
  if (!selection.isCollapsed && element.contains(selection.anchorNode)) return;
  const updated = element.cloneNode(false);
  updated.append(...children);
  if (!updated.isEqualNode(element)) element.replaceChildren(...updated.childNodes);
}

// Formatting numbers and times

const NO_VALUE = "–";

/** Each unit is `size` base units, and is used for values of at least `from`. */
const BYTE_UNITS = [
  { name: "B", size: 1, from: 0 },
  { name: "KiB", size: 1024, from: 1000 },
  { name: "MiB", size: 1024 ** 2, from: 1000 * 1024 },
  { name: "GiB", size: 1024 ** 3, from: 1000 * 1024 ** 2 },
  { name: "TiB", size: 1024 ** 4, from: 1000 * 1024 ** 3 },
];
const TIME_UNITS = [
  { name: "ms", size: 1e-3, from: 0 },
  { name: "s", size: 1, from: 1 },
  { name: "min", size: 60, from: 2 * 60 },
  { name: "h", size: 3600, from: 2 * 3600 },
  { name: "days", size: 86400, from: 2 * 86400 },
];

const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Such as 950, 12.3k or 4.56M. */
const formatCompact = (value) => compactFormat.format(value).replace("K", "k").replace("B", "G");
const formatCount = (value) => value.toLocaleString("en");
const formatBytes = (bytes) => formatWithUnit(bytes, BYTE_UNITS);
const formatSeconds = (seconds) => (seconds === 0 ? "0" : formatWithUnit(seconds, TIME_UNITS));

/** `value` to three digits, in the largest of `units` that suits it. */
function formatWithUnit(value, units) {
  const unit = units.findLast(({ from }) => Math.abs(value) >= from);
  const rounded = Number((value / unit.size).toPrecision(3));
  return `${rounded.toLocaleString("en")} ${unit.name}`;
}

/** The date and the time of day in UTC, to the second, of an instant in milliseconds since the epoch. */
function formatInstant(millis) {
  const instant = new Date(millis);
  if (isNaN(instant)) return { date: "far off", time: "far off" };
  const [date, time] = instant.toISOString().slice(0, -".000Z".length).split("T");
  return { date, time };
}

const formatTime = (millis) => formatInstant(millis).time;

// The tiles that summarize the job

function tile(name, value, note, className = "") {
  return html("div", { class: className }, html("dt", {}, name), html("dd", {}, value), html("dd", { class: "faint" }, note));
}

function watermarkTile(job) {
  if (job.watermark === null) return tile("Watermark", NO_VALUE, "no event time yet");
  const { date, time } = formatInstant(job.watermark);
  return tile("Watermark", time, `${date} UTC`);
}

function lagTile(job) {
  return tile("Lag", job.watermark === null ? NO_VALUE : formatSeconds(job.lag), "behind the clock");
}

function progressTile(job) {
  const timeLeft = job.left ? `about ${formatSeconds(Math.ceil(job.left))} left` : "";
  return tile("Input read", `${Math.floor(job.done * 100)}%`, timeLeft);
}

function stateTile(job, totals) {
  const spilled = totals.spilled_bytes ? `, ${formatBytes(totals.spilled_bytes)} spilled` : "";
  return tile("State", formatBytes(job.state_bytes), `peak ${formatBytes(totals.peak_state_bytes)}${spilled}`);
}

function rejectedTile(totals) {
  const kinds = [
    { rows: totals.late_rows, name: "late" },
    { rows: totals.bad_records, name: "unreadable" },
    { rows: totals.evicted_rows, name: "evicted" },
  ].filter(({ rows }) => rows > 0);
  if (kinds.length === 0) return tile("Rejected", "0", "no row left out");
  const total = kinds.reduce((sum, { rows }) => sum + rows, 0);
  const breakdown = kinds.map(({ rows, name }) => `${formatCompact(rows)} ${name}`).join(", ");
  return tile("Rejected", formatCount(total), breakdown, "bad");
}

function drawSummary({ totals, job }) {
  setContent(
    byId("tiles"),
    tile("Reading", `${formatCompact(job.rate)}/s`, `${formatCount(totals.rows_read)} rows so far`),
    tile("Written", formatCompact(totals.rows_written), `in ${formatCount(totals.micro_batches)} micro-batches`),
    watermarkTile(job),
    job.done === null ? lagTile(job) : progressTile(job),
    stateTile(job, totals),
    rejectedTile(totals),
  );
  byId("progress").hidden = job.done === null;
  byId("progress").value = job.done ?? 0;
  const notices = job.held.map((stall) => html("p", {}, stall.message, html("small", {}, stall.help)));
  setContent(byId("notices"), ...notices);
}

// The graph of the plan: a column for each depth, a box for each stage, and in that a card for each step

/** A step that is busy for more than this share of its time is highlighted. */
const HOT_LOAD = 0.7;

/** The graph's elements. `cards` is indexed by step, and `planKey` identifies the plan that they were built for. */
let graph = { planKey: null, cards: [], edges: [], selectedStep: null };

/** For each stage, its greatest distance from a sink. So a stage is drawn next to the stage that it feeds. */
function stageDepths(job) {
  const stageOfStep = [];
  for (const [stage, steps] of job.stages.entries()) {
    for (const step of steps) stageOfStep[step] = stage;
  }
  const depths = job.stages.map(() => 0);
  for (let stage = job.stages.length - 1; stage >= 0; stage--) {
    const firstStep = job.steps[job.stages[stage][0]];
    for (const [input] of firstStep.inputs) {
      const upstream = stageOfStep[input];
      depths[upstream] = Math.max(depths[upstream], depths[stage] + 1);
    }
  }
  return depths;
}

/** An operator without state passes its input's watermark on, so its card has only one line. */
const hasBriefCard = (step) => step.kind === "operator" && step.state_bytes === null;

/** An empty card, with a cell for each of `cardTexts` and then the bar that shows the step's load. */
function buildCard(step, id) {
  const isBrief = hasBriefCard(step);
  const cellTags = isBrief ? ["b", "small", "span"] : ["b", "span", "small", "small", "small", "small"];
  const cells = cellTags.map((tag) => html(tag));
  const card = html("button", { class: `step ${isBrief ? "brief" : step.kind}`, title: step.detail }, ...cells, html("i"));
  card.onclick = () => {
    graph.selectedStep = graph.selectedStep === id ? null : id;
    drawPage();
  };
  return card;
}

function stageCaption({ parallelism, inputs }) {
  const routings = new Set(inputs.map(([, routing]) => routing));
  return [`${parallelism} partition${parallelism > 1 ? "s" : ""}`, ...routings].join(" · ");
}

function buildGraph(job, planKey) {
  const depths = stageDepths(job);
  const cards = job.steps.map(buildCard);
  const columns = Array.from({ length: Math.max(...depths) + 1 }, () => html("div", { class: "column" }));
  for (const [stage, steps] of job.stages.entries()) {
    const caption = html("small", {}, stageCaption(job.steps[steps[0]]));
    columns[depths[stage]].append(html("div", { class: "stage" }, caption, ...steps.map((id) => cards[id])));
  }
  const edges = job.steps.flatMap((step, to) => step.inputs.map(([from]) => ({ from, to, path: svg("path") })));
  byId("graph").replaceChildren(svg("svg", { id: "edges" }, ...edges.map((edge) => edge.path)), ...columns.reverse());
  graph = { planKey, cards, edges, selectedStep: null };
}

/** The SVG path of the edge between two cards. */
function edgePath(from, to) {
  const left = from.offsetLeft;
  const right = from.offsetLeft + from.offsetWidth;
  const startY = from.offsetTop + from.offsetHeight / 2;
  const endY = to.offsetTop + to.offsetHeight / 2;
  // Straight down to the next card of a stage.
  if (from.nextElementSibling === to) return `M${(left + right) / 2} ${from.offsetTop + from.offsetHeight}V${to.offsetTop}`;
  // Around the cards in between, to a later card of the same stage.
  if (from.parentElement === to.parentElement) return `M${left} ${startY}h-5V${endY}h5`;
  // A curve to another stage.
  const middleX = (right + to.offsetLeft) / 2;
  return `M${right} ${startY}C${middleX} ${startY} ${middleX} ${endY} ${to.offsetLeft} ${endY}`;
}

function watermarkText(step, now) {
  if (step.ended) return "ended";
  if (step.idle) return "idle";
  if (step.watermark === null) return "";
  const { date, time } = formatInstant(step.watermark);
  return date === formatInstant(now).date ? `watermark ${time}` : `${date} ${time}`;
}

/** The text of each cell of a step's card. */
function cardTexts(step, now) {
  const rate = `${formatCompact(step.rate)}/s`;
  const load = `busy ${Math.round(step.load * 100)}%`;
  if (hasBriefCard(step)) return [step.name, load, rate];
  return [
    step.name,
    rate,
    `${load} · ${formatSeconds(step.busy)}`,
    `${formatCompact(step.kind === "operator" ? step.rows_out : step.rows_in)} rows`,
    watermarkText(step, now),
    step.state_bytes === null ? "" : `state ${formatBytes(step.state_bytes)}`,
  ];
}

function drawCard(job, id, now) {
  const step = job.steps[id];
  const card = graph.cards[id];
  for (const [cell, text] of cardTexts(step, now).entries()) setContent(card.children[cell], text);
  const loadBar = card.lastChild;
  loadBar.style.width = `${step.load * 100}%`;
  loadBar.classList.toggle("hot", step.load > HOT_LOAD);
  card.classList.toggle("holding", job.held.some((stall) => stall.source === id));
  card.setAttribute("aria-pressed", graph.selectedStep === id);
}

/** Describes the selected step under the graph. `step` is undefined if none is selected. */
function drawStepDetail(step) {
  byId("detail").hidden = !step;
  if (!step) return;
  const emitted = step.kind === "sink" ? "" : ` and emitted ${formatCount(step.rows_out)}`;
  let description = ` received ${formatCount(step.rows_in)} rows${emitted} in ${formatSeconds(step.busy)} of work.`;
  if (step.watermark !== null) {
    const { date, time } = formatInstant(step.watermark);
    description += ` Its watermark is ${date} ${time}.`;
  }
  setContent(byId("detail"), html("b", {}, step.name), description, html("code", {}, step.detail));
}

function drawGraph({ job, now }) {
  const planKey = JSON.stringify(job.steps.map((step) => [step.name, step.detail, step.parallelism, step.inputs]));
  if (planKey !== graph.planKey) buildGraph(job, planKey);
  for (const id of job.steps.keys()) drawCard(job, id, now);
  for (const { from, to, path } of graph.edges) {
    path.setAttribute("d", edgePath(graph.cards[from], graph.cards[to]));
    path.classList.toggle("flowing", job.steps[from].rate > 0);
  }
  drawStepDetail(job.steps[graph.selectedStep]);
}

// The plots of throughput and lag

/** The pixels around a plot's area, which hold the labels of its axes. */
const PLOT_MARGIN = { left: 68, top: 8, bottom: 20 };

/** The pointer's distance from the left edge of the plot that it is over, by the plot's id. */
const pointerXByPlot = {};

/** The least round number that is about `value` or more, for the end of an axis. 0 unless `value` is positive. */
function roundUpForAxis(value) {
  if (!(value > 0)) return 0;
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 3, 4, 6, 8, 10].find((multiple) => multiple * magnitude >= value * 0.999);
}

/** The ranges of a plot's axes, and the functions `x` and `y` that map a time and a value to pixels. */
function plotScale(plot, points, series) {
  const { width, height } = plot.getBoundingClientRect();
  const values = points.flatMap((point) => series.map((name) => point[name]));
  // The value axis always includes 0, and is never empty.
  const minValue = -roundUpForAxis(-Math.min(...values)) || 0;
  const maxValue = roundUpForAxis(Math.max(...values) * 1.05) || (minValue ? 0 : 1);
  const firstTime = points[0].at;
  const lastTime = points.at(-1).at;
  const bottom = height - PLOT_MARGIN.bottom;
  const x = (time) => PLOT_MARGIN.left + ((width - PLOT_MARGIN.left) * (time - firstTime)) / (lastTime - firstTime || 1);
  const y = (value) => bottom - ((bottom - PLOT_MARGIN.top) * (value - minValue)) / (maxValue - minValue);
  return { width, height, bottom, minValue, maxValue, firstTime, lastTime, x, y };
}

/** Three grid lines with their values, and three times. */
function plotAxes({ width, height, minValue, maxValue, firstTime, lastTime, x, y }, formatValue) {
  const gridLine = (value) => [
    svg("line", { x1: PLOT_MARGIN.left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: PLOT_MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, formatValue(value)),
  ];
  const timeLabel = (time, anchor) => svg("text", { x: x(time), y: height - 3, "text-anchor": anchor }, formatTime(time));
  return [
    ...[minValue, (minValue + maxValue) / 2, maxValue].flatMap(gridLine),
    timeLabel(firstTime, "start"),
    timeLabel((firstTime + lastTime) / 2, "middle"),
    timeLabel(lastTime, "end"),
  ];
}

/** The line of the series `name`, and the shaded area between that line and 0. */
function plotSeries({ x, y }, points, name) {
  const line = "M" + points.map((point) => `${x(point.at).toFixed(1)} ${y(point[name]).toFixed(1)}`).join("L");
  return [
    svg("path", { class: `area ${name}`, d: `${line}V${y(0)}H${PLOT_MARGIN.left}Z` }),
    svg("path", { class: `trace ${name}`, d: line }),
  ];
}

/** A vertical line through `point`, with its time and values on whichever side has more room. */
function plotCursor(scale, point, series, formatValue) {
  const x = scale.x(point.at);
  const values = series.map((name) => `${name} ${formatValue(point[name])}`);
  const placement = x > scale.width / 2 ? { x: x - 6, "text-anchor": "end" } : { x: x + 6 };
  return [
    svg("line", { x1: x, x2: x, y1: 0, y2: scale.bottom }),
    svg("text", { class: "reading", y: 22, ...placement }, [formatTime(point.at), ...values].join(" · ")),
  ];
}

/** Plots the fields `series` of the points in `history`. `placeholder` is shown until there are two points. */
function drawPlot(id, history, series, formatValue, placeholder) {
  const plot = byId(id);
  const points = history.filter((point) => point[series[0]] !== null);
  if (points.length < 2) {
    setContent(plot, svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, placeholder));
    return;
  }
  const scale = plotScale(plot, points, series);
  const elements = plotAxes(scale, formatValue);
  for (const name of series) elements.push(...plotSeries(scale, points, name));
  const pointerX = pointerXByPlot[id];
  if (pointerX >= PLOT_MARGIN.left) {
    const point = points.find(({ at }) => scale.x(at) >= pointerX) ?? points.at(-1);
    elements.push(...plotCursor(scale, point, series, formatValue));
  }
  setContent(plot, ...elements);
}

// The tables of workers, checkpoints and rejected rows

/** Each cell of `rows` is a string, an element or an array of those. `placeholder` is shown if there are no rows. */
function drawTable(id, headings, rows, placeholder) {
  if (rows.length === 0) {
    setContent(byId(id), html("caption", { class: "faint" }, placeholder));
    return;
  }
  const tableRow = (cellTag, cells) => html("tr", {}, ...cells.map((cell) => html(cellTag, {}, ...[cell].flat())));
  setContent(byId(id), tableRow("th", headings), ...rows.map((cells) => tableRow("td", cells)));
}

function drawWorkers({ job, totals }) {
  byId("cluster").hidden = job.workers.length === 0;
  setContent(byId("rollbacks"), totals.rollbacks ? `counted since rollback ${formatCount(totals.rollbacks)}` : "");
  const rows = job.workers.map((worker) => [
    worker.url,
    formatCount(worker.rows_read),
    formatSeconds(worker.busy),
    formatBytes(worker.state_bytes),
    formatBytes(worker.sent_bytes),
  ]);
  drawTable("workers", ["Address", "Rows read", "Busy", "State", "Sent"], rows, "");
}

function drawCheckpoints({ job, now, totals }) {
  setContent(byId("committed"), totals.checkpoints ? `${formatCount(totals.checkpoints)} committed` : "");
  const rows = job.checkpoints.map(([takenAt, commitSeconds]) => {
    const ageSeconds = Math.max(1, Math.round((now - takenAt) / 1000));
    return [formatTime(takenAt), `${formatSeconds(ageSeconds)} ago`, formatSeconds(commitSeconds)];
  });
  drawTable("checkpoints", ["Cut (UTC)", "Age", "Commit took"], rows, "None yet. A job takes them when it is given --checkpoint.");
}

function drawRejectedRows({ rejected }) {
  const rows = rejected.map(({ at, reason, place, cause, row }) => [
    formatTime(at),
    html("span", { class: reason }, reason),
    html("small", {}, place),
    [html("code", {}, row), html("small", {}, cause ?? "")],
  ]);
  drawTable("rejected", ["Seen (UTC)", "Reason", "Place", "Row"], rows, "No row has been rejected.");
}

// Fetching and redrawing

const REFRESH_MILLIS = 1000;
const FETCH_TIMEOUT_MILLIS = 10000;

/** The run as the server last described it. */
let latestView = null;

function drawPage() {
  if (!latestView?.job) return;
  const { history } = latestView.job;
  drawSummary(latestView);
  drawGraph(latestView);
  drawPlot("throughput", history, ["read", "written"], formatCompact, "Measuring…");
  drawPlot("lag", history, ["lag"], formatSeconds, "There is no watermark to follow yet.");
  drawWorkers(latestView);
  drawCheckpoints(latestView);
  drawRejectedRows(latestView);
}

async function refresh() {
  let phase = "gone";
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(FETCH_TIMEOUT_MILLIS) });
    const { title, view } = await response.json();
    phase = view.phase;
    latestView = view;
    document.title = `${title} · sakia`;
    setContent(byId("title"), title);
    setContent(byId("age"), view.job ? `for ${formatSeconds(Math.round(view.totals.seconds))}` : "");
  } catch {
    // The last numbers stay on the page, and a job that is started again is picked up by a later fetch.
  }
  setTimeout(refresh, REFRESH_MILLIS);
  document.body.className = phase;
  setContent(byId("phase"), phase === "gone" ? "ended or out of reach" : phase);
  drawPage();
}

for (const plot of document.querySelectorAll(".plot")) {
  plot.onpointermove = (event) => {
    pointerXByPlot[plot.id] = event.clientX - plot.getBoundingClientRect().left;
    drawPage();
  };
  plot.onpointerleave = () => {
    delete pointerXByPlot[plot.id];
    drawPage();
  };
}
addEventListener("resize", drawPage);
refresh();
