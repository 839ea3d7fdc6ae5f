// The panels for a view. Each has an `id`, a `title`, a `note`, a `frame` of the values that it
// shows, the labels that were `fixed` to get them and, unless it is only a table, a `plot`.
"use strict";

const MOST_TRACES = 14;
const MOST_DAYS = 400; // beyond which a series is by month at first
const STEPS = { daily: "day", monthly: "month" };
const SPLITS = { region: "regions", depth_bins: "depths" };

/** What the controls choose, by dimension. */
function selection(view) {
  const lead = view.lead === NO_LEAD ? null : view.lead;
  return { lead, region: view.region, depth_bins: view.depth };
}

/**
 * The table of a `kind` that best fits the chosen region and depth, and what to select in it. The
 * `note` says so if there is none for them. `free` dimensions are kept whole.
 */
function lookUp(view, kind, free = []) {
  const chosen = selection(view);
  const wanted = Object.keys(SPLITS).filter((dim) => free.includes(dim) || chosen[dim] !== null);
  for (const dims of [wanted, ...wanted.map((dim) => [dim]), []]) {
    const name = [kind === "scores" && dims.length ? [] : kind, dims.map((dim) => SPLITS[dim])]
      .flat()
      .join("_");
    const table = view.each.tables[name];
    const pooled = wanted.filter((dim) => !dims.includes(dim));
    if (!table || pooled.some((dim) => free.includes(dim))) continue;
    const kept = Object.entries(chosen).filter(([dim]) => dim in table.dims && !free.includes(dim));
    const fixed = Object.fromEntries(kept);
    return { table, fixed, note: pooledNote(pooled), isExact: !pooled.length };
  }
  return null;
}

function pooledNote(dims) {
  const words = dims.map((dim) => SPLITS[dim]).join(" and ");
  return words && `For all ${words} together.`;
}

const subtitleOf = (fixed) => Object.values(fixed).filter(Boolean).join(" · ");

/** A panel of part of a table; null if the case lacks the table or its first variable. */
async function panelOf(
  view,
  { id, title, kind = id, free = [], names, oneModel = false, note = "" },
) {
  const found = lookUp(view, kind, free);
  if (!found || (names && !(names[0] in found.table.variables))) return null;
  const fixed = { ...(oneModel && { model: view.model }), ...found.fixed };
  const frame = await frameOf(found.table, fixed, names);
  const subtitle = subtitleOf(fixed);
  note = `${note} ${found.note}`.trim();
  return { id, title, subtitle, note, frame, fixed, attrs: found.table.attrs };
}

/** A panel of the chosen metric along a dimension. */
async function metricPanel(view, along, described, style = {}) {
  const { metric, each } = view;
  const panel = await panelOf(view, { free: [along], names: [metric, "n"], ...described });
  if (!(panel && dimOf(panel.frame, along)?.size > 0)) return null;
  return { ...panel, plot: linePlot(panel.frame, along, metric, { level: each.level, ...style }) };
}

/** The steps in which the page holds the chosen series, the best first. */
function stepsFor(view) {
  const found = Object.keys(STEPS).map((step) => ({ step, ...lookUp(view, step) }));
  const held = found.filter(({ table }) => table && view.metric in table.variables);
  const exact = held.filter(({ isExact }) => isExact);
  const steps = exact.length ? exact : held;
  if (steps[0]?.table.dims.time.size > MOST_DAYS) steps.reverse();
  return steps.map(({ step }) => step);
}

async function seriesPanel(view) {
  const steps = stepsFor(view);
  const step = steps.includes(view.step) ? view.step : steps[0];
  const title = `${view.label} by ${STEPS[step]}`;
  const panel = step && (await metricPanel(view, "time", { id: "series", kind: step, title }));
  const other = steps.find((own) => own !== step);
  const action = other && { text: `By ${STEPS[other]}`, choice: { step: other } };
  return panel && { ...panel, action };
}

async function mapPanel(view, map) {
  const name = view.metric in map.table.variables ? view.metric : "rmse";
  const fixed = { model: view.model, lead: selection(view).lead };
  const [scores, places] = await Promise.all([
    frameOf(map.table, fixed, [name, "n"]),
    frameOf(map.places),
  ]);
  const rows = scores.rows.map(({ at, values }, k) => ({
    at,
    values: { ...places.rows[k].values, ...values },
  }));
  const frame = { dims: [], columns: [...places.columns, ...scores.columns], rows };
  const notes = [
    name !== view.metric && `There is no map of ${view.label}.`,
    view.depth !== null && pooledNote(["depth_bins"]),
    map.note,
  ];
  return {
    id: `map-${map.projection}`,
    title: `${columnOf(frame, name).label} at each place`,
    subtitle: subtitleOf(fixed),
    note: notes.filter(Boolean).join(" "),
    fixed,
    frame: { ...frame, rows: rows.filter((row) => row.values.n > 0) },
    plot: await mapPlot(map, frame, name, view.each.twoSided[name]),
  };
}

async function differencePanel(view) {
  const name = `${view.metric}_difference`;
  const along = view.each.leads.length > 1 ? "lead" : "model";
  const panel = await panelOf(view, {
    id: "comparison",
    title: `${view.label} minus that of ${view.each.baseline}`,
    free: [along],
    names: [name, `${view.metric}_p_adjusted`],
  });
  if (!panel) return null;
  columnOf(panel.frame, name).label = "Difference";
  const style = { level: view.each.level, fromZero: true, dots: along === "model" };
  return { ...panel, plot: linePlot(panel.frame, along, name, style) };
}

async function suspectsPanel(view) {
  const panel = await panelOf(view, {
    id: "suspects",
    title: "Suspect platforms",
    names: ["suspect", "reason", "p_adjusted", "n", "bias", "tesd"],
    oneModel: true,
  });
  if (!panel) return null;
  const { frame } = panel;
  const rank = (row) => (Number.isFinite(row.values.p_adjusted) ? row.values.p_adjusted : 2);
  frame.rows = frame.rows.filter((row) => row.values.n > 0).sort((a, b) => rank(a) - rank(b));
  const traces = [
    ["no", "Others", "#98a2ab"],
    ["yes", "Suspects", COLOURS[1]],
  ].map(([answer, name, color]) => {
    const rows = frame.rows.filter((row) => row.values.suspect === answer);
    const reason = ({ values }) =>
      values.reason && `<br>${values.reason}, adjusted ${literal(pText(values.p_adjusted))}`;
    return {
      name,
      x: rows.map((row) => row.values.bias),
      y: rows.map((row) => row.values.tesd),
      text: rows.map((row) => hoverText(frame, row, ["bias", "tesd"]) + reason(row)),
      mode: "markers",
      marker: {
        color,
        size: answer === "yes" ? 10 : 6,
        symbol: answer === "yes" ? "diamond" : "circle",
      },
    };
  });
  const layout = {
    xaxis: axisOf(columnOf(frame, "bias")),
    yaxis: axisOf(columnOf(frame, "tesd"), { rangemode: "tozero" }),
  };
  const count = traces[1].x.length;
  const fleet = await frameOf(view.each.tables.suspects, panel.fixed, ["rmse_without", "rmse_all"]);
  const [without, all] = fleet.columns.map(({ name, units }) =>
    amountText(fleet.rows[0].values[name], units),
  );
  let story = `${count} of ${frame.rows.length}. Without them the RMSE over all leads would be ${without}, not ${all}.`;
  if (!count)
    story = frame.rows.some((row) => rank(row) < 2)
      ? "None stands out."
      : "There are too few to compare.";
  return { ...panel, note: `${story} ${panel.note}`, plot: { traces, layout }, isOpen: count > 0 };
}

async function stagesPanel(view) {
  const note = "Each stage makes one change, from the real-time data to the delayed-mode data.";
  const title = `${view.label} by stage of quality control`;
  const panel = await metricPanel(view, "stage", { id: "stages", title, note });
  return panel && { ...panel, subtitle: subtitleOf([panel.subtitle, panel.attrs.comparison]) };
}

async function platformChangesPanel(view) {
  const title = "The platforms that delayed mode changed most";
  const panel = await panelOf(view, { id: "platform_changes", title, oneModel: true });
  const size = (row) => Math.abs(row.values.error_removed);
  panel?.frame.rows.sort((a, b) => size(b) - size(a));
  return panel;
}

async function diagramPanel(view) {
  const panel = await panelOf(view, {
    id: "diagram",
    kind: "scores",
    title: "Brassington’s diagram",
    free: ["lead"],
    names: ["abs_error_std", "mae", "rmse"],
    note: "The distance from the origin is the RMSE. Bias moves a point below the Gaussian ray, and outliers move it above.",
  });
  if (!(panel && columnOf(panel.frame, "mae"))) return null;
  const plot = pathPlot(panel.frame, "lead", "mae", "abs_error_std");
  // Only on equal scales is a distance an RMSE.
  Object.assign(plot.layout.yaxis, { scaleanchor: "x", constrain: "domain" });
  plot.layout.xaxis.constrain = "domain";
  const end = 1.1 * Math.max(...plot.traces.flatMap(({ x, y }) => [...x, ...y]));
  plot.traces.push(
    ray("Gaussian", end, end * Math.sqrt(Math.PI / 2 - 1)),
    ray("Laplace", end, end, "dot"),
  );
  return { ...panel, plot };
}

async function decompositionPanel(view) {
  const title = "What makes up the mean square error";
  const panel = await panelOf(view, { id: "decomposition", title });
  if (!panel || panel.frame.rows.length > MOST_TRACES) return panel;
  const parts = panel.frame.columns.map(({ name }) => name).filter((name) => name !== "total");
  return { ...panel, plot: stackedPlot(panel.frame, parts, "Mean square error") };
}

async function countsPanel(view) {
  const panel = await panelOf(view, { id: "counts", title: "What was left out", oneModel: true });
  if (panel?.frame.rows.length !== 1) return panel;
  const { values } = panel.frame.rows[0];
  const outcomes = panel.frame.columns.filter(({ name }) => values[name] > 0);
  const frame = {
    dims: [{ name: "outcome", heading: "Outcome", labels: outcomes.map(({ label }) => label) }],
    columns: [
      { name: "pairs", label: "Pairs", whole: true },
      { name: "share", label: "Share", units: "%", digits: 7 },
    ],
    rows: outcomes.map(({ name }, k) => ({
      at: { outcome: k },
      values: { pairs: values[name], share: (100 * values[name]) / values.total },
    })),
  };
  return { ...panel, frame };
}

/** Lines of a variable along its last dimension; nothing if it has no axis, or too many lines. */
function anyPlot(frame, name, level) {
  const along = frame.dims.findLast(
    (dim) => dim.name !== "model" && columnOf(frame, name).dims.includes(dim.name),
  );
  if (!along || columnOf(frame, name).texts || frame.rows.length > MOST_TRACES * along.size)
    return null;
  return linePlot(frame, along.name, name, {
    level,
    fromZero: true,
    dots: !along.positions && along.name !== "time",
  });
}

/** Analyses whose usual figure is not a line along their own axis. Each gives a list of figures. */
const ANALYSES = {
  spectrum(frame) {
    const plots = ["observation", "forecast", "error"].map((n) => linePlot(frame, "wavelength", n));
    const curve = (trace, name, dash, color = trace.line.color) => {
      return { ...trace, name, mode: "lines", line: { color, dash, width: 1.6 } };
    };
    const traces = [
      curve(plots[0].traces[0], "observed", "solid", "#000"),
      ...plots[1].traces.map((trace) => curve(trace, trace.name, "solid")),
      ...plots[2].traces.map((trace) => curve(trace, `${trace.name}, error`, "dot")),
    ];
    const tickvals = [1, 10, 100, 1000].flatMap((decade) => [decade, 2 * decade, 5 * decade]);
    const logarithmic = { type: "log", autorange: "reversed", tickvals, tickformat: "d" };
    const xaxis = { ...plots[0].layout.xaxis, ...logarithmic };
    const yaxis = titled(withUnits("Power", columnOf(frame, "error").units), { type: "log" });
    return [["Spectra", { traces, layout: { xaxis, yaxis } }]];
  },
  reliability(frame) {
    const against = (x, y, guide) => {
      const plot = pathPlot(frame, "probability", x, y);
      return { ...plot, traces: [...plot.traces, ray(guide, 1, 1)] };
    };
    return [
      ["Reliability", against("mean_probability", "observed_frequency", "Reliable")],
      ["ROC", against("pofd", "pod", "No skill")],
    ];
  },
  ice_edge: (frame) => [
    ["Ice edge", stackedPlot(frame, ["overestimate", "underestimate"], "Area")],
  ],
  rank_histogram(frame) {
    const { traces, layout } = linePlot(frame, "rank", frame.columns[0].name, { fromZero: true });
    const bars = traces.map(({ name, x, y, text, line }) => {
      return { type: "bar", name, x, y, text, textposition: "none", marker: { color: line.color } };
    });
    return [["Rank histogram", { traces: bars, layout }]];
  },
  contingency: () => [["Contingency table", null]],
  likelihood: (frame) => [["Families of errors", anyPlot(frame, "weight")]],
};

const sentence = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** The panels of an analysis, or of a metric with an axis such as a list of thresholds. */
async function analysisPanels(view, kind) {
  const panel = await panelOf(view, { id: kind });
  const { frame } = panel;
  const analysis =
    panel.attrs.analysis ?? (kind.startsWith("rank_histogram") ? "rank_histogram" : kind);
  // Every label ends in the same parameters, which the title can give once.
  const [subject, ...parameters] = frame.columns[0].label.split(", ");
  for (const column of frame.columns) column.label = column.label.split(", ")[0];
  const plain = analysis in view.each.tables[kind].variables ? subject : sentence(analysis);
  const figures = ANALYSES[analysis]?.(frame) ?? [[plain, anyPlot(frame, frame.columns[0].name)]];
  return figures.map(([title, plot], k) => ({
    ...panel,
    id: kind + "-more".repeat(k),
    title: [title, ...parameters].join(", "),
    plot,
  }));
}

async function groupsPanel(view) {
  const title = `${view.label} by group`;
  const panel = await panelOf(view, { id: "groups", title, names: [view.metric, "n"] });
  if (!panel) return null;
  const { table } = lookUp(view, "groups");
  const note = Object.keys(SPLITS).some((dim) => dim in table.dims) ? "" : panel.note;
  return { ...panel, note, plot: anyPlot(panel.frame, view.metric, view.each.level) };
}

/** Functions that each give a panel, a list of them or null, in the order of the page. */
function panelsFor(view) {
  const { each, label } = view;
  const split = (dim, id, words, style) => () =>
    metricPanel(view, dim, { id, kind: "scores", title: `${label} by ${words}` }, style);
  const analyses = each.written.filter((name) => {
    const table = each.tables[name];
    const isAnalysis =
      table && (table.attrs.analysis || name in table.variables || name === "drift");
    return isAnalysis && name !== "suspects" && !/_(regions|depths|groups)$/.test(name);
  });
  return [
    () => seriesPanel(view),
    ...each.maps.map((map) => () => mapPanel(view, map)),
    ...(each.leads.length > 1 ? [split("lead", "leads", "lead")] : []),
    () => differencePanel(view),
    split("region", "regions", "region", { down: true, dots: true }),
    split("depth_bins", "depths", "depth", { down: true }),
    () => groupsPanel(view),
    () => suspectsPanel(view),
    () => stagesPanel(view),
    () => platformChangesPanel(view),
    ...analyses.map((name) => () => analysisPanels(view, name)),
    () => diagramPanel(view),
    () => decompositionPanel(view),
    () => countsPanel(view),
  ];
}
