// Frames as plotly's traces and layouts: lines, bars and maps.
"use strict";

// Okabe and Ito's colours, which readers with colour blindness can tell apart.
const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"];
const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x"];
const GUIDE = { color: "#777", width: 1, dash: "dash" };
const [EMPTY, LAND] = ["#eef0f2", "#b9b4a8"];
const DIVERGING = [
  [0, "#2166ac"],
  [0.25, "#7fb6d6"],
  [0.5, "#ffffff"],
  [0.75, "#ef9f7d"],
  [1, "#b2182b"],
];

/** Plotly reads some markup in any text, so names are escaped. */
const literal = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const shortened = (text) => literal(text.length > 28 ? `${text.slice(0, 27)}…` : text);
const titled = (text, rest = {}) => ({ title: { text: literal(text), standoff: 8 }, ...rest });
const axisOf = (column, rest) => titled(withUnits(column.label, column.units), rest);
const orNull = (value) => (Number.isFinite(value) ? value : null);

/** The rows in groups that differ only along one dimension, each with a name and a style. */
function seriesOf(frame, along) {
  const others = frame.dims.filter((dim) => dim.name !== along);
  const groups = new Map();
  for (const row of frame.rows) {
    const name = others.map((dim) => labelOf(dim, row)).join(", ");
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(row);
  }
  const isByModel = others.length === 1 && others[0].name === "model";
  return [...groups].map(([name, rows], k) => {
    const number = isByModel ? REPORT.models.indexOf(name) : k;
    const symbol = SYMBOLS[(number + Math.floor(number / COLOURS.length)) % SYMBOLS.length];
    return { name, rows, colour: COLOURS[number % COLOURS.length], symbol };
  });
}

function hoverText(frame, row, names, level) {
  const lines = [frame.dims.map((dim) => labelOf(dim, row)).join(" · ")];
  for (const name of names) {
    const { label, units } = columnOf(frame, name);
    lines.push(`${label}: ${scoreText(row.values, name, units, level)}`);
    const p = row.values[name.replace(/_difference$/, "_p_adjusted")];
    if (name.endsWith("_difference") && Number.isFinite(p)) lines.push(`Adjusted ${pText(p)}`);
  }
  if ("n" in row.values && !names.includes("n"))
    lines.push(`${numberText(row.values.n, true)} pairs`);
  return lines.map(literal).join("<br>");
}

/** The axis for a dimension, and where each row lies on it. */
function dimensionAxis(dim) {
  const index = (row) => row.at[dim.name];
  if (dim.name === "time") {
    return { axis: { type: "date" }, place: (row) => labelOf(dim, row) };
  }
  if (dim.positions) {
    const ticks = dim.name === "lead" && dim.size <= 12 ? { tickvals: dim.positions } : {};
    const axis = titled(withUnits(dim.heading, dim.units), { zeroline: false, ...ticks });
    return { axis, place: (row) => dim.positions[index(row)] };
  }
  const ticks =
    dim.labels && dim.size <= 60
      ? { tickvals: [...dim.labels.keys()], ticktext: dim.labels.map(shortened) }
      : {};
  return {
    axis: { zeroline: false, range: [-0.5, dim.size - 0.5], ...ticks },
    place: index,
    isDiscrete: true,
  };
}

/** Rows with null between those that lie further apart in time than a step, so that lines break. */
function withGaps(rows, dim) {
  const step = (dim.labels[0].length > 7 ? 1 : 31) * 86_400_000;
  const time = (row) => Date.parse(labelOf(dim, row));
  return rows.flatMap((row, k) =>
    k && time(row) - time(rows[k - 1]) > step ? [null, row] : [row],
  );
}

/**
 * A variable against one dimension, with its intervals, and a trace for each position on the
 * others. `down` puts the dimension on the vertical axis, and `dots` leaves the points unjoined.
 */
function linePlot(
  frame,
  along,
  name,
  { level, down = false, dots = false, fromZero = false } = {},
) {
  const dim = dimOf(frame, along);
  const { axis, place, isDiscrete } = dimensionAxis(dim);
  const [across, up] = down ? ["y", "x"] : ["x", "y"];
  const all = seriesOf(frame, along);
  // The series stand a little apart, so that their intervals do not hide each other.
  const isLeads = along === "lead" && dim.size > 1;
  const spacing = isDiscrete ? 1 : isLeads ? (dim.positions[1] - dim.positions[0]) / 4 : 0;
  const traces = all.map((series, k) => {
    const rows = along === "time" ? withGaps(series.rows, dim) : series.rows;
    const values = (variable) => rows.map((row) => row && orNull(row.values[variable]));
    const reach = (side) =>
      rows.map((row) => row && orNull(Math.abs(row.values[`${name}_${side}`] - row.values[name])));
    const dodge = spacing * (k - (all.length - 1) / 2) * Math.min(0.15, 0.6 / all.length);
    const isDense = rows.length > 40;
    const bars = { array: reach("upper"), arrayminus: reach("lower"), thickness: 1.2, width: 3 };
    return {
      name: shortened(series.name),
      [across]: rows.map((row) => row && (dodge ? place(row) + dodge : place(row))),
      [up]: values(name),
      ...(columnOf(frame, `${name}_lower`) && { [`error_${up}`]: bars }),
      text: rows.map((row) => row && hoverText(frame, row, [name], level)),
      mode: dots ? "markers" : isDense && !values(name).includes(null) ? "lines" : "lines+markers",
      line: { color: series.colour, width: isDense ? 1.2 : 1.8 },
      marker: { color: series.colour, symbol: series.symbol, size: isDense ? 3 : 7 },
    };
  });
  const layout = {
    [`${across}axis`]: down ? { ...axis, range: [dim.size - 0.5, -0.5] } : axis,
    [`${up}axis`]: axisOf(columnOf(frame, name), fromZero ? { rangemode: "tozero" } : {}),
    ...(down && { height: Math.min(Math.max(300, 100 + dim.size * (8 + 4 * all.length)), 900) }),
  };
  return { traces, layout };
}

/** One variable against another, joined along a dimension. */
function pathPlot(frame, along, x, y) {
  const traces = seriesOf(frame, along).map(({ name, rows, colour, symbol }) => ({
    name: shortened(name),
    x: rows.map((row) => orNull(row.values[x])),
    y: rows.map((row) => orNull(row.values[y])),
    text: rows.map((row) => hoverText(frame, row, [x, y])),
    mode: "lines+markers",
    connectgaps: true,
    line: { color: colour, width: 1.5 },
    marker: { color: colour, symbol, size: 7 },
  }));
  const axis = (name) => axisOf(columnOf(frame, name), { rangemode: "tozero" });
  return { traces, layout: { xaxis: axis(x), yaxis: axis(y) } };
}

/** A straight line from the origin, to compare points with. */
function ray(name, x, y, dash = "dash") {
  return { name, x: [0, x], y: [0, y], mode: "lines", line: { ...GUIDE, dash }, hoverinfo: "skip" };
}

/** A bar for each row, made of several variables end to end. */
function stackedPlot(frame, names, title) {
  const keys = frame.rows.map((row) => frame.dims.map((dim) => labelOf(dim, row)).join(", "));
  const traces = names.map((name, k) => ({
    type: "bar",
    orientation: "h",
    name: literal(columnOf(frame, name).label),
    x: frame.rows.map((row) => orNull(row.values[name])),
    y: [...keys.keys()],
    text: frame.rows.map((row) => hoverText(frame, row, [name])),
    textposition: "none",
    marker: { color: ["#44546a", "#8fa9c4", "#d9b36c", "#7fb09b", "#b48aa8"][k % 5] },
  }));
  const layout = {
    barmode: "relative",
    height: Math.min(150 + 34 * keys.length, 600),
    xaxis: titled(withUnits(title, columnOf(frame, names[0]).units)),
    yaxis: {
      tickvals: [...keys.keys()],
      ticktext: keys.map(shortened),
      autorange: "reversed",
      zeroline: false,
      ticklabelstandoff: 4,
    },
  };
  return { traces, layout };
}

/** The colours span the central 98% of the values, so that a few cannot flatten all the rest. */
function colourScale(values, centre) {
  const sorted = Float64Array.from(values.filter(Number.isFinite)).sort();
  const cut = sorted.length > 100 ? Math.floor(sorted.length / 100) : 0;
  const [low, high] = [sorted[cut] ?? 0, sorted.at(-1 - cut) ?? 0];
  if (centre === undefined)
    return { colorscale: "Viridis", cmin: 0, cmax: high || sorted.at(-1) || 1 };
  const reach = Math.max(Math.abs(low - centre), Math.abs(high - centre)) || 1;
  return { colorscale: DIVERGING, cmin: centre - reach, cmax: centre + reach };
}

function degreesText(value, sides, decimals = 2) {
  const wrapped = +(((((value + 180) % 360) + 360) % 360) - 180).toFixed(decimals);
  return `${Math.abs(wrapped)}°${wrapped % 180 ? sides[+(wrapped > 0)] : ""}`;
}

function degreeTicks(low, high, sides, most) {
  const steps = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 90];
  const step = steps.find((each) => (high - low) / each <= most) ?? 120;
  const tickvals = [];
  for (let k = Math.ceil(low / step); k * step <= high; k++) tickvals.push(k * step);
  return { tickvals, ticktext: tickvals.map((value) => degreesText(value, sides)) };
}

/** `frame` has a row for each cell of `map`, with its longitude and latitude. */
async function mapPlot(map, frame, name, centre) {
  const { label, units } = columnOf(frame, name);
  const [x, y] = await Promise.all(map.spots.map(valuesOf));
  const values = frame.rows.map((row) => row.values[name]);
  const texts = frame.rows.map(({ values: own }) => {
    const place = `${degreesText(own.latitude, "SN")} ${degreesText(own.longitude, "WE")}`;
    return `${place}<br>${literal(`${label}: ${amountText(own[name], units)}`)}<br>${own.n} pairs`;
  });
  let scores;
  if (map.edges) {
    const blank = () => map.edges[1].slice(1).map(() => Array(map.edges[0].length - 1).fill(null));
    const [z, text] = [blank(), blank()];
    values.forEach((value, k) => {
      z[y[k]][x[k]] = orNull(value);
      text[y[k]][x[k]] = texts[k];
    });
    const [across, up] = map.edges;
    scores = {
      type: "heatmap",
      x: across,
      y: up,
      z,
      text,
      hoverongaps: false,
      coloraxis: "coloraxis",
    };
  } else {
    const marker = {
      color: values,
      coloraxis: "coloraxis",
      size: x.length > 300 ? 5 : 10,
      line: { width: 0.5 },
    };
    const shown = Array.from(x, (each, k) => (Number.isFinite(values[k]) ? each : null));
    scores = { x: shown, y, text: texts, mode: "markers", marker, zorder: 1 };
  }

  // Land lies under the scores and its shore over them, so that no score is hidden.
  const filled = (fillcolor) => ({ fill: "toself", fillcolor, line: { width: 0 }, zorder: -1 });
  const styles = {
    land: filled(LAND),
    lakes: filled(EMPTY),
    shore: { line: { color: "#333", width: 0.7 } },
    graticule: { line: { ...GUIDE, width: 0.6, dash: "dot" } },
  };
  const traces = [scores];
  for (const [kind, packed] of Object.entries(map.lines)) {
    const [across, up] = await Promise.all(packed.map(valuesOf));
    traces.push({ x: across, y: up, mode: "lines", hoverinfo: "skip", ...styles[kind] });
  }

  const [left, right, bottom, top] = map.window;
  const ticks = (...range) =>
    map.projection === "flat" ? degreeTicks(...range) : { tickvals: [] };
  const frameStyle = {
    constrain: "domain",
    showgrid: false,
    zeroline: false,
    showline: true,
    mirror: true,
    linecolor: "#999",
  };
  const shape = (map.aspect * (top - bottom)) / (right - left);
  const colorbar = {
    title: { text: literal(withUnits(label, units)), side: "right" },
    thickness: 12,
    len: 0.9,
    outlinewidth: 0,
  };
  const layout = {
    showlegend: false,
    plot_bgcolor: EMPTY,
    shape,
    coloraxis: { ...colourScale(values, centre), colorbar },
    xaxis: { range: [left, right], ...frameStyle, ...ticks(left, right, "WE", 5) },
    yaxis: {
      range: [bottom, top],
      scaleanchor: "x",
      scaleratio: map.aspect,
      ...frameStyle,
      ...ticks(bottom, top, "SN", 6),
    },
    annotations: map.parallels
      .filter(([, across, up]) => left < across && across < right && bottom < up && up < top)
      .map(([text, across, up]) => ({
        text,
        x: across,
        y: up,
        showarrow: false,
        font: { size: 10, color: "#777" },
      })),
  };
  return { traces, layout };
}

/** A map gives its `shape`, its height over its width, in place of a height. */
function draw(target, { traces, layout: { shape, ...layout } }) {
  const axis = (own) => ({
    automargin: true,
    gridcolor: "#e9ecef",
    zerolinecolor: "#888",
    exponentformat: "power",
    minexponent: 5,
    ...own,
  });
  const fitted = shape && Math.min(Math.max(50 + shape * (target.clientWidth - 130), 190), 420);
  const whole = {
    height: fitted || 310,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1b1f23" },
    showlegend: traces.some((trace) => trace.name),
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hovermode: "closest",
    hoverlabel: { align: "left" },
    // On a touch screen, dragging must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  };
  target.style.height = `${whole.height}px`;
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["resetScale2d", "toImage"]],
  };
  return Plotly.newPlot(
    target,
    traces.map((trace) => ({ hoverinfo: "text", ...trace })),
    whole,
    config,
  );
}
