// Draws the profile page from the figures that page.rs embeds. Their text only ever becomes text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const job = JSON.parse(byId("figures").textContent);
const nPes = job.pes.length;

// In the order of `Layer::ALL`.
const LAYERS = [["Puts", "#2f7ed8"], ["Gets", "#1fa187"], ["Atomics and signals", "#e69f00"], ["Collectives", "#9467bd"]]
  .map(([name, colour], index) => ({ name, colour, ...job.layers[index] }));
// The keys are those of `activity`. Its "init" is left out, since in a short job that would dwarf the rest.
const WAITING = [
  { key: "barrier", name: "Barriers", colour: "#d5573b" },
  { key: "collective", name: "Collectives", colour: "#9467bd" },
  { key: "wait", name: "Waits, tests and locks", colour: "#e69f00" },
  { key: "quiet", name: "Fence and quiet", colour: "#1fa187" },
  { key: "setup", name: "Allocation, teams and finalize", colour: "#8792a2" },
];
const ACTIVITIES = [
  ...WAITING,
  { key: "transfer", name: "Puts, gets and atomics", colour: "#2f7ed8" },
  { key: "outside", name: "Outside the library", colour: "var(--idle)" },
];
// From little traffic to much. Lightness falls evenly, so the order survives any colour vision.
const RAMP = [[250, 240, 190], [150, 212, 170], [50, 165, 190], [36, 98, 170], [20, 36, 104]];

// Words and numbers.

const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const whole = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

function scaled(value, step, units) {
  let unit = 0;
  for (; Math.round(value) >= step && unit < units.length - 1; unit++) value /= step;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(3))}${units[unit]}`;
}
const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const short = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
const time = (nanoseconds) => scaled(nanoseconds, 1000, [" ns", " µs", " ms", " s"]);

/** Sorted numbers as "PE 3" or "PEs 0-2, 5". */
function pesNamed(pes) {
  const runs = [];
  for (const pe of pes) {
    if (runs.at(-1)?.[1] === pe - 1) runs.at(-1)[1] = pe;
    else runs.push([pe, pe]);
  }
  return `${pes.length === 1 ? "PE" : "PEs"} ${runs.map(([a, b]) => (a === b ? a : `${a}-${b}`)).join(", ")}`;
}
const range = (start, count) => Array.from({ length: count }, (_, index) => start + index);

// Elements.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) element.append(child);
  return element;
}
const html = (tag, attributes = {}, children = []) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, children = []) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const label = (x, y, anchor, text, more = {}) =>
  svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "central", ...more }, [text]);
const show = (id, children) => byId(id).replaceChildren(filled(document.createDocumentFragment(), {}, children));
const legend = (series) => series.map((one) => html("span", {}, [html("i", { style: `background: ${one.colour}` }), one.name]));

/** Shows `lines(x, y)` beside the pointer, where x and y go from 0 to 1 across the element. */
function explained(element, lines) {
  const tip = byId("tip");
  element.onpointermove = (event) => {
    const box = element.getBoundingClientRect();
    const along = (offset, length) => Math.min(Math.max(offset / length, 0), 0.999999);
    tip.textContent = lines(along(event.clientX - box.left, box.width), along(event.clientY - box.top, box.height)).join("\n");
    tip.hidden = false;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
  };
  element.onpointerleave = () => (tip.hidden = true);
  return element;
}

/** Stacked bars. A row has a `name`, a value for each of `series`, a `total` in words, and a `tip`. */
function bars(rows, series, length = (share) => share) {
  const longest = largest(rows.map((row) => sum(row.values)));
  return html("div", { class: "bars" }, rows.flatMap(({ name, values, total, tip }) => {
    const width = (value) => (100 * length(sum(values) / longest) * value) / sum(values);
    const parts = series.flatMap(({ colour }, index) =>
      values[index] > 0 ? [html("i", { style: `width: ${width(values[index])}%; background: ${colour}` })] : []);
    return [html("span", {}, [name]), explained(html("div", { class: "bar" }, parts), () => tip), html("span", {}, [total])];
  }));
}

/** Evenly spaced indices below `count`, few enough for their labels to fit. */
function ticks(count) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(count / (count > 100 ? 8 : 16))));
  return range(0, Math.ceil(count / step)).map((index) => index * step);
}

// Traffic and sizes, which follow the buttons.

const choice = { layer: -1, measure: "bytes", logarithmic: false };
const chosenLayers = () => LAYERS.filter((layer, index) => layer.matrix.calls.length && [-1, index].includes(choice.layer));
const amount = (value) => (choice.measure === "bytes" ? bytes(value) : short(value));
const messages = (calls, size) => `${counted(calls, "message")}, ${bytes(size)}`;

/** Where `value` lies from 0 to 1, on the chosen scale. */
const position = (value, least, most) =>
  !choice.logarithmic ? value / most : least === most ? 1 : Math.log(value / least) / Math.log(most / least);

function heat(share) {
  const at = Math.min(share * (RAMP.length - 1), RAMP.length - 1.000001);
  const [low, high] = RAMP.slice(Math.floor(at));
  return low.map((channel, index) => Math.round(channel + (high[index] - channel) * (at % 1)));
}

function image(width, height, colourOf) {
  const canvas = html("canvas", { width, height });
  const pixels = new ImageData(width, height);
  range(0, width * height).forEach((index) => pixels.data.set(colourOf(index), 4 * index));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas.toDataURL();
}

function drawTraffic() {
  const side = Math.ceil(nPes / job.group);
  const layers = chosenLayers();
  if (!layers.length) return show("traffic", ["No PE sent anything."]);
  const cells = range(0, side * side).map((cell) => sum(layers.map((layer) => layer.matrix[choice.measure][cell])));
  const most = largest(cells);
  const least = cells.reduce((a, b) => (b > 0 ? Math.min(a, b) : a), most);
  const [left, top, size] = [52, 42, 420];
  const centre = (index) => ((index + 0.5) * size) / side;
  const stretched = { preserveAspectRatio: "none", y: top, height: size };

  const href = image(side, side, (cell) => (cells[cell] ? [...heat(position(cells[cell], least, most)), 255] : [128, 135, 150, 28]));
  const map = explained(svg("image", { ...stretched, x: left, width: size, href }), (x, y) => {
    const [row, column] = [y, x].map((share) => Math.floor(share * side));
    const group = (index) => pesNamed(range(index * job.group, Math.min(job.group, nPes - index * job.group)));
    const cell = row * side + column;
    const used = layers.filter((layer) => layer.matrix.calls[cell]);
    const lines = used.map(({ name, matrix }) => `${name}: ${messages(matrix.calls[cell], matrix.bytes[cell])}`);
    return [`${group(row)} → ${group(column)}`, ...(lines.length ? lines : ["Nothing"])];
  });
  const values = side > 8 ? [] : cells.flatMap((value, cell) => {
    const style = `fill: ${position(value, least, most) > 0.55 ? "#fff" : "#111"}; pointer-events: none;
      font-size: ${side > 6 ? 10 : 13}px`;
    return value ? [label(left + centre(cell % side), top + centre(Math.floor(cell / side)), "middle", amount(value), { style })] : [];
  });
  const grid = side > 32 ? [] : range(1, side - 1).flatMap((index) => {
    const [at, style] = [(index * size) / side, "stroke: var(--card); pointer-events: none"];
    return [
      svg("line", { x1: left + at, x2: left + at, y1: top, y2: top + size, style }),
      svg("line", { x1: left, x2: left + size, y1: top + at, y2: top + at, style }),
    ];
  });
  const axes = ticks(side).flatMap((index) => [
    label(left + centre(index), top - 10, "middle", index * job.group),
    label(left - 7, top + centre(index), "end", index * job.group),
  ]);
  const valueAt = (share) => Math.round(choice.logarithmic ? least * (most / least) ** share : most * share);
  const key = [0, 0.25, 0.5, 0.75, 1].map((share) => label(left + size + 30, top + 6 + (size - 12) * (1 - share), "start", amount(valueAt(share))));
  show("traffic", [svg("svg", { viewBox: `0 0 ${left + size + 92} ${top + size + 2}`, role: "img", "aria-label": "Heat map" }, [
    label(left + size / 2, 8, "middle", "target PE"),
    label(0, 0, "middle", "calling PE", { transform: `translate(8 ${top + size / 2}) rotate(-90)` }),
    svg("image", { ...stretched, x: left + size + 12, width: 12, href: image(1, 128, (row) => [...heat(1 - row / 127), 255]) }),
    map, ...grid, ...values, ...axes, ...key,
  ])]);
}

function drawSizes() {
  const layers = chosenLayers();
  const used = range(0, 64).filter((size) => layers.some((layer) => layer.sizes.calls[size]));
  show("size-legend", legend(layers));
  if (!used.length) return show("sizes", ["No PE sent anything."]);
  const rows = range(used[0], used.at(-1) - used[0] + 1).map((size) => {
    const values = layers.map((layer) => layer.sizes[choice.measure][size]);
    const lines = layers.map(({ name, sizes }) => `${name}: ${messages(sizes.calls[size], sizes.bytes[size])}`);
    return { name: `≤ ${bytes(2 ** size)}`, values, total: sum(values) ? amount(sum(values)) : "", tip: lines };
  });
  const most = largest(rows.map((row) => sum(row.values)));
  const total = (measure, row) => sum(layers.map((layer) => layer.sizes[measure][used[0] + row]));
  rows.forEach((row, index) => (row.total &&= `${short(total("calls", index))} msgs, ${bytes(total("bytes", index))}`));
  show("sizes", [bars(rows, layers, (share) => position(1 + share * most, 1, 1 + most))]);
}

function drawChosen() {
  const buttons = (field, options) => options.map(([name, value, disabled = false]) => {
    const button = html("button", { "aria-pressed": choice[field] === value }, [name]);
    return Object.assign(button, { disabled, onclick: () => ((choice[field] = value), drawChosen()) });
  });
  const layers = LAYERS.map((layer, index) => [layer.name, index, !layer.matrix.calls.length]);
  show("layers", buttons("layer", [["All traffic", -1], ...layers]));
  show("measures", buttons("measure", [["Bytes", "bytes"], ["Messages", "calls"]]));
  show("scales", buttons("logarithmic", [["Linear", false], ["Logarithmic", true]]));
  drawTraffic();
  drawSizes();
}

// Time.

const pes = job.pes.map((pe, number) => {
  const name = `PE ${number}`;
  if (!pe) return { number, name, values: ACTIVITIES.map(() => 0), total: "no record", tip: [`${name} recorded nothing`] };
  // With several threads, the time in the library can exceed the PE's life.
  const spent = { ...pe.spent, outside: Math.max(0, pe.life - sum(Object.values(pe.spent))) };
  const values = ACTIVITIES.map(({ key }) => spent[key] ?? 0);
  const waiting = sum(values.slice(0, WAITING.length));
  const total = `${time(waiting)} waiting (${percent(waiting / sum(values) || 0)})`;
  const lines = ACTIVITIES.flatMap((activity, index) => (values[index] ? [`${activity.name}: ${time(values[index])}`] : []));
  return { number, name, values, waiting, total, tip: [`${name}: ${total}`, ...lines], stuck: pe.stuck };
});
const recorded = pes.filter((pe) => job.pes[pe.number]);

/** A column for each PE, for jobs with too many for rows. */
function timeColumns() {
  const [left, top, width, height] = [62, 8, 1060, 240];
  const longest = largest(pes.map((pe) => sum(pe.values))) || 1;
  const step = width / nPes;
  const columns = pes.flatMap(({ number, values }) => {
    let y = top + height;
    return ACTIVITIES.map(({ colour }, index) => {
      const part = (height * values[index]) / longest;
      const shape = { x: left + number * step, y: (y -= part), width: step > 6 ? step - 1 : step, height: part };
      return svg("rect", { ...shape, style: `fill: ${colour}`, "shape-rendering": "crispEdges" });
    });
  });
  const cover = svg("rect", { x: left, y: top, width, height, fill: "transparent" });
  return svg("svg", { viewBox: `0 0 ${left + width + 4} ${top + height + 40}` }, [
    ...[0, 0.25, 0.5, 0.75, 1].map((share) => label(left - 7, top + height * (1 - share), "end", time(longest * share))),
    ...ticks(nPes).map((pe) => label(left + (pe + 0.5) * step, top + height + 12, "middle", pe)),
    label(left + width / 2, top + height + 30, "middle", "PE"),
    ...columns,
    explained(cover, (x) => pes[Math.floor(x * nPes)].tip),
  ]);
}

function drawTime() {
  const order = [...recorded].sort((a, b) => a.waiting - b.waiting);
  const [least, most] = [order[0], order.at(-1)];
  const spread = `${least.name} waited least (${time(least.waiting)}), and ${most.name} most (${time(most.waiting)}). `;
  show("time-note", [order.length > 1 ? spread : "", "Waiting is the time in calls that can depend on another PE, after init."]);
  show("time-legend", legend(ACTIVITIES.filter((_, index) => pes.some((pe) => pe.values[index]))));
  show("time", [nPes <= 32 ? bars(pes, ACTIVITIES) : timeColumns()]);
}

// The rest.

const routines = Object.entries(job.routines).sort(([, a], [, b]) => b.time - a.time);
const calls = sum(routines.map(([, routine]) => routine.calls));

function drawHeader() {
  let first = 0;
  show("programs", job.programs.map(({ pes, command }) => {
    const who = job.programs.length > 1 ? [html("small", {}, [`${pesNamed(range((first += pes) - pes, pes))}: `])] : [];
    return html("h1", {}, [...who, ...command.flatMap((word) => [html("code", {}, [word || "''"]), " "])]);
  }));
  document.title = `${job.programs[0].command[0]}: oxshmem profile`;
  show("brand", [`oxshmem ${job.version} profile`]);

  // What collectives really send depends on their algorithms, so they are left out.
  const total = (measure) => sum(LAYERS.slice(0, -1).flatMap((layer) => layer.sizes[measure]));
  const tiles = [
    [job.nodes > 1 ? `PEs, on ${job.nodes} nodes` : "PEs", whole(nPes)],
    ["From init to the end", time(job.duration)],
    ["Time waiting", percent(sum(recorded.map((pe) => pe.waiting)) / sum(recorded.flatMap((pe) => pe.values)) || 0)],
    ["Puts, gets and atomics", short(total("calls"))],
    ["Their data", bytes(total("bytes"))],
    ["All calls", short(calls)],
  ];
  show("tiles", tiles.map(([name, value]) => html("div", {}, [html("dt", {}, [name]), html("dd", {}, [value])])));

  const stuck = new Map();
  for (const pe of recorded) {
    for (const routine of new Set(pe.stuck)) stuck.set(routine, [...(stuck.get(routine) ?? []), pe.number]);
  }
  const lines = [job.message?.trim(), ...[...stuck].map(([routine, pes]) => `${pesNamed(pes)} never returned from ${routine}.`)];
  byId("failure").hidden = job.status === 0;
  show("failure", [html("b", {}, [`The job ended with status ${job.status}.`]), html("pre", {}, [lines.filter(Boolean).join("\n")])]);
}

function drawRoutines() {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, [cell])));
  show("routines", [
    row("th", ["Routine", "Calls", "Bytes", "Time", "Mean", "Longest"]),
    ...routines.map(([name, it]) =>
      row("td", [name, whole(it.calls), it.bytes ? bytes(it.bytes) : "", time(it.time), time(it.time / it.calls), time(it.longest)])),
  ]);
}

function drawTimeline() {
  const { file, slices, calls: shown, shortest } = job.timeline;
  const kept = shown >= calls
    ? `It has all ${counted(calls, "call")}, in ${counted(slices, "slice")}.`
    : `It has ${whole(shown)} of the ${counted(calls, "call")}, in ${counted(slices, "slice")}: each PE's first calls, and ` +
      `every slice longer than ${time(shortest)}. It leaves out ${counted(calls - shown, "call")} that took no longer than that.`;
  show("timeline", ["Open ", html("code", {}, [file]), ` in Perfetto (ui.perfetto.dev). ${kept} `,
    "Quick calls of one routine in a row share a slice."]);
}

show("traffic-note", [
  job.group > 1 ? `Each cell stands for ${job.group} PEs by ${job.group}. ` : "",
  "A collective counts as a message from each PE to each PE that its data reaches.",
]);
[drawHeader, drawChosen, drawTime, drawRoutines, drawTimeline].forEach((draw) => draw());
