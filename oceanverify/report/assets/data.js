// The page's data, as report/page.py and report/packing.py wrote it, and numbers as text.
"use strict";

const REPORT = JSON.parse(document.getElementById("data").textContent);
const NO_LEAD = "No lead";
const ROUNDING = 1e-15; // all that is left of a bias once an offset is removed

/** The values of a packed variable. Each is unpacked once, when it is first needed. */
function valuesOf(variable) {
  variable.values ??= variable.texts ? Promise.resolve(variable.texts) : unpacked(variable);
  return variable.values;
}

async function unpacked({ bytes, whole }) {
  const text = atob(bytes);
  const deflated = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) deflated[i] = text.charCodeAt(i);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const shuffled = new Uint8Array(await new Response(stream).arrayBuffer());
  const Numbers = whole ? Float64Array : Float32Array;
  const width = Numbers.BYTES_PER_ELEMENT;
  const count = shuffled.length / width;
  const ordered = new Uint8Array(shuffled.length);
  for (let byte = 0; byte < width; byte++) {
    for (let i = 0; i < count; i++) ordered[i * width + byte] = shuffled[byte * count + i];
  }
  return new Numbers(ordered.buffer);
}

/**
 * Part of a table, as a frame of rows. `fixed` gives a label for each dimension to select on.
 * `names` are the variables wanted, which bring their bounds along.
 *
 * A frame has `dims`, `columns` and `rows`. A row has `at`, its position on each dimension, and
 * `values`, by variable.
 */
async function frameOf(table, fixed = {}, names = Object.keys(table.variables)) {
  const wanted = new Set(names.flatMap((name) => [name, `${name}_lower`, `${name}_upper`]));
  const columns = [...wanted]
    .filter((name) => name in table.variables)
    .map((name) => ({ name, ...table.variables[name] }));
  const arrays = await Promise.all(columns.map(({ name }) => valuesOf(table.variables[name])));
  const used = new Set(columns.flatMap((column) => column.dims));
  const start = {};
  const dims = [];
  for (const name of new Set(["model", "lead", ...used].filter((name) => used.has(name)))) {
    const dim = table.dims[name];
    if (fixed[name] == null) dims.push({ name, ...dim });
    else start[name] = dim.labels.indexOf(fixed[name]);
  }
  let places = Object.values(start).includes(-1) ? [] : [start];
  for (const { name, size } of dims) {
    places = places.flatMap((at) => Array.from({ length: size }, (_, i) => ({ ...at, [name]: i })));
  }
  const rows = places.map((at) => {
    const values = {};
    columns.forEach((column, k) => {
      const offset = column.dims.reduce((sum, name) => sum * table.dims[name].size + at[name], 0);
      values[column.name] = arrays[k][offset];
    });
    return { at, values };
  });
  return { dims, columns, rows };
}

const labelOf = (dim, row) => dim.labels?.[row.at[dim.name]] ?? String(row.at[dim.name]);
const dimOf = (frame, name) => frame.dims.find((dim) => dim.name === name);
const columnOf = (frame, name) => frame.columns.find((column) => column.name === name);
const withUnits = (text, units) => (units ? `${text} (${units})` : text);

/** Three significant figures; a dash where there is no score. */
function numberText(value, whole = false) {
  if (typeof value === "string") return value;
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  if (size < ROUNDING) return "0";
  let text = size.toPrecision(3);
  if (whole || size >= 99.95) text = Math.round(size).toLocaleString("en");
  else if (size < 1e-4) text = size.toExponential(2);
  return (value < 0 ? "−" : "") + text;
}

function amountText(value, units) {
  const unit = units.startsWith("10") ? `× ${units}` : units;
  return Number.isFinite(value) ? `${numberText(value)} ${unit}`.trim() : "no score";
}

function intervalText(values, name) {
  const [lower, upper] = [values[`${name}_lower`], values[`${name}_upper`]];
  return Number.isFinite(lower + upper) ? `${numberText(lower)} to ${numberText(upper)}` : "";
}

/** Such as "0.31 °C (95% interval 0.29 to 0.33)". */
function scoreText(values, name, units, level) {
  const interval = intervalText(values, name);
  const share = `${+(100 * level).toFixed(4)}%`;
  return amountText(values[name], units) + (interval && ` (${share} interval ${interval})`);
}

const pText = (p) => (p < 0.001 ? "p < 0.001" : `p = ${p.toFixed(3)}`);

/** An element. Strings among the children become text, never markup. */
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}
