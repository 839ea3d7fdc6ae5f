// The controls, the link that keeps their state, and all that they redraw.
"use strict";

const panels = document.getElementById("panels");
// What the reader has asked for. A case that lacks one of these shows its own default instead.
let choices = {};
let drawings = 0;
let shownOnScorecard = "";

/** What is shown: `each` is the chosen case, and the scorecard has its own metric and model. */
function viewOf(asked) {
  const each = REPORT.cases.find(({ name }) => name === asked.case) ?? REPORT.cases[0];
  const among = (values, key, otherwise) => (values.includes(asked[key]) ? asked[key] : otherwise);
  const metrics = REPORT.metrics.map(([name]) => name);
  const cardMetric = among(metrics, "metric", metrics[0]);
  const cardModel = among(REPORT.models, "model", REPORT.models[0]);
  const metric = among(each.metrics, "metric", each.metrics[0]);
  const region = among(each.regions, "region", null);
  const depth = among(each.depths, "depth", null);
  const splits = [region !== null && "regions", depth !== null && "depths"].filter(Boolean);
  return {
    ...{ each, metric, region, depth, cardMetric, cardModel },
    case: each.name,
    label: metricLabel(metric),
    model: standIn(each, cardModel),
    lead: among(each.leads, "lead", each.firstLead),
    step: asked.step,
    table: among(each.written, "table", splits.join("_") || "scores"),
  };
}

/** `options` are pairs of a value and its label. */
function fill(id, options, chosen) {
  const select = document.getElementById(id);
  const labels = options.map(([, label]) => label);
  // Options that are replaced under the keyboard would lose its place among them.
  if (JSON.stringify(labels) !== JSON.stringify([...select.options].map((o) => o.textContent))) {
    select.replaceChildren(...labels.map((label) => element("option", {}, label)));
  }
  select.values = options.map(([value]) => value);
  select.selectedIndex = select.values.indexOf(chosen);
  select.disabled = options.length < 2;
}

function fillControls(view) {
  const { each } = view;
  const plain = (values) => values.map((value) => [value, value]);
  fill("card-metric", REPORT.metrics, view.cardMetric);
  fill("card-model", plain(REPORT.models), view.cardModel);
  const cases = REPORT.cases.map(({ name, title }) => [name, title]);
  const metrics = each.metrics.map((name) => [name, metricLabel(name)]);
  fill("case", cases, view.case);
  fill("metric", metrics, view.metric);
  fill("model", plain(each.models), view.model);
  fill("lead", plain(each.leads), view.lead);
  fill("region", [[null, "All"], ...plain(each.regions)], view.region);
  fill("depth", [[null, "All"], ...plain(each.depths)], view.depth);
  fill("table", plain(each.written), view.table);
}

async function headlineOf(view) {
  const { each, metric } = view;
  const scores = await panelOf(view, { id: "scores", names: [metric, "n"], oneModel: true });
  const { values } = scores.frame.rows[0];
  const score = scoreText(values, metric, columnOf(scores.frame, metric).units, each.level);
  const rest = `, over ${numberText(values.n, true)} pairs with “${each.observations}” from ${each.period}. ${scores.note}`;
  return [`${scores.subtitle}: `, element("strong", {}, `${view.label} ${score}`), rest];
}

function figureOf(panel, view) {
  const title = [panel.title, panel.subtitle].filter(Boolean).join(", ");
  const listing = () => listingOf(panel.frame, title, { case: view.case, ...panel.fixed });
  const bar = element("div", { class: "bar" }, element("h3", {}, panel.title));
  if (panel.action) {
    const attributes = { type: "button", id: `${panel.id}-action` };
    const button = element("button", attributes, panel.action.text);
    button.addEventListener("click", () => choose(panel.action.choice));
    bar.append(button);
  }
  const note = [panel.subtitle, panel.note].filter(Boolean).join(". ");
  const caption = element("figcaption", {}, bar, element("p", { class: "note" }, note));
  const figure = element("figure", { "data-panel": panel.id }, caption);
  if (!panel.plot) {
    figure.append(listing());
    figure.classList.toggle("wide", panel.frame.columns.length > 5);
    return figure;
  }
  const details = element("details", {}, element("summary", {}, "Table"));
  details.addEventListener("toggle", () => details.append(listing()), { once: true });
  details.open = Boolean(panel.isOpen);
  figure.append(element("div", { class: "plot", role: "group", "aria-label": title }), details);
  return figure;
}

async function viewerOf(view) {
  const { each, table: name } = view;
  const table = each.tables[name];
  if (!table) {
    const text = `This table is too large for the page. It is in the folder ${each.folder}/.`;
    return element("p", {}, text);
  }
  const chosen = Object.entries(selection(view)).filter(
    ([dim, label]) => dim in table.dims && label !== null,
  );
  const fixed = Object.fromEntries(chosen);
  const frame = await frameOf(table, fixed);
  const note = element("p", { class: "note" }, Object.values(fixed).join(" · "));
  const listing = listingOf(frame, `${each.name} ${name}`, { case: view.case, ...fixed });
  return element("div", {}, note, listing);
}

async function showOverview(view) {
  const shown = JSON.stringify([view.cardMetric, view.cardModel]);
  if (shown !== shownOnScorecard) await showScorecard(view.cardMetric, view.cardModel);
  shownOnScorecard = shown;
  markChosenCell(choices.case === undefined ? null : view);
}

/** Starting plotly takes about a second, so the scorecard is painted first. */
async function startPlotly() {
  await new Promise((resume) => setTimeout(resume, 50));
  document.head.append(element("script", {}, document.getElementById("plotly").textContent));
}

async function showExplorer(view, isStale) {
  if (!window.Plotly) await startPlotly();
  const [headline, viewer, ...found] = await Promise.all([
    headlineOf(view),
    viewerOf(view),
    ...panelsFor(view).map((make) => make()),
  ]);
  if (isStale()) return;
  document.getElementById("headline").replaceChildren(...headline);
  document.getElementById("viewed").replaceChildren(viewer);
  const shown = found.flat().filter(Boolean);
  const figures = shown.map((panel) => figureOf(panel, view));
  const focused = document.activeElement.id;
  // The old height is kept until all is drawn, so that the page does not jump.
  panels.style.minHeight = `${panels.offsetHeight}px`;
  for (const old of panels.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
  panels.replaceChildren(...figures);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  for (const [k, { plot }] of shown.entries()) {
    if (isStale()) return;
    if (plot) await draw(figures[k].querySelector(".plot"), plot);
    await new Promise((resume) => setTimeout(resume)); // lets the reader act between figures
  }
  panels.style.minHeight = "";
}

let lastDrawing = Promise.resolve();

/** Drawings take turns, and one that a newer has overtaken gives up. */
function show() {
  const number = ++drawings;
  const isStale = () => number !== drawings;
  const view = viewOf(choices);
  fillControls(view);
  document.body.setAttribute("aria-busy", true);
  const drawing = async () => {
    if (!isStale()) await showOverview(view);
    if (!isStale()) await showExplorer(view, isStale);
    if (!isStale()) document.body.setAttribute("aria-busy", false);
  };
  lastDrawing = lastDrawing.then(drawing, drawing);
  return lastDrawing;
}

function choose(changes) {
  const kept = Object.entries({ ...choices, ...changes }).filter(([, value]) => value !== null);
  choices = Object.fromEntries(kept);
  history.replaceState(null, "", `#${new URLSearchParams(choices)}`);
  return show();
}

function goToExplorer() {
  const explorer = document.getElementById("explorer");
  explorer.focus({ preventScroll: true });
  explorer.scrollIntoView();
}

/** A link such as `#method` is only a place on the page, and leaves the view as it is. */
async function openLink() {
  const isView = location.hash.includes("=");
  if (isView) choices = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (isView || !drawings) await show();
  if (isView && "case" in choices) goToExplorer();
}

for (const select of document.querySelectorAll("select")) {
  select.addEventListener("change", () => {
    const inExplorer = select.closest("#explorer") ? { case: viewOf(choices).case } : {};
    choose({ ...inExplorer, [select.dataset.key]: select.values[select.selectedIndex] });
  });
}
scorecard.addEventListener("click", ({ target }) => {
  if (!target.cell) return;
  choose({ ...target.cell.choice, table: null });
  goToExplorer();
});
addEventListener("hashchange", openLink);
openLink();
