// Draws the report's charts from its data, and filters its trials.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const BLUE = "#0072b2", ORANGE = "#d55e00", GREY = "#777777";
const KINDS = { baseline: GREY, stopped: "#cc79a7", outranked: "#9ec7e0", complete: BLUE, winner: ORANGE };
const byId = (id) => document.getElementById(id);

// Plotly reads tags in a label, and a user's text has to stay text.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const [LETTERS, FONT_SIZE] = matchMedia("(max-width: 600px)").matches ? [20, 11] : [24, 13];
const short = (text) => plain(text.length > LETTERS ? `${text.slice(0, LETTERS - 1)}…` : text);
const lines = (text) => text.match(/\S.{0,40}(?=\s|$)|\S{1,41}/g).map(plain).join("<br>");
const figure = (value) => Number(value.toPrecision(6));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const axis = (text, more) => ({ title: { text, standoff: 8 }, automargin: true, zeroline: false, ticklabelstandoff: 4, ...more });
const named = (names, more) => axis("", {
  tickvals: names.map((_, n) => n), ticktext: names.map(short), showgrid: false, ticklabeloverflow: "allow", autotickangles: [0, 90], ...more,
});
const counted = (text, values) => axis(text, { dtick: Math.max(...values) - Math.min(...values) < 6 ? 1 : null });

function draw(id, traces, layout) {
  if (!byId(id)) return;
  const usual = {
    height: 340,
    margin: { l: 10, r: 15, t: 30, b: 10 },
    font: { family: "system-ui, sans-serif", size: FONT_SIZE },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: { align: "left" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // A finger's swipe has to scroll.
  };
  const hovered = traces.map((trace) => ({ hoverinfo: "text", ...trace }));
  Plotly.react(id, hovered, { ...usual, ...layout }, { responsive: true, displayModeBar: false });
}

function bars(id, names, series, title, more) {
  const traces = series.map(({ name, values, colour, notes }) => ({
    type: "bar", orientation: "h", name, x: values, y: names.map((_, n) => n), marker: { color: colour },
    hovertext: names.map((own, n) => `${lines(own || " ?")}<br>${notes[n]}`),
  }));
  const height = 100 + names.length * (10 + 13 * series.length);
  draw(id, traces, { height, xaxis: axis(title, more), yaxis: named(names, { autorange: "reversed" }) });
}

function drawDomains() {
  const { changes } = data;
  const notes = changes.map((x) => `${x.direction} in the target: ${x.size.toFixed(2)}`);
  const series = [{ values: changes.map((x) => x.size), colour: ORANGE, notes }];
  bars("changes", changes.map((x) => x.name), series, "size of the change", { range: [0, 1.02] });
  data.embeddings.forEach((view, n) => {
    const dots = (name, color, hovertext) => ({
      mode: "markers", name, x: view[name][0], y: view[name][1], marker: { color, size: 6, opacity: 0.65 }, hovertext,
    });
    const traces = [dots("source", BLUE, "a sample of the source"), dots("target", ORANGE, view.labels.map(lines))];
    draw(`embedding${n}`, traces, { height: 380, xaxis: { visible: false }, yaxis: { visible: false } });
  });
}

function drawAnswers() {
  const { shares, spread, confusion } = data;
  if (!shares) return;
  const series = [["labelled in the source", BLUE], ["predicted on the target", ORANGE]].map(([name, colour], n) => ({
    name, colour, values: shares.map((x) => x[n + 1]), notes: shares.map((x) => `${percent(x[n + 1])} ${name}`),
  }));
  bars("shares", shares.map((x) => x[0]), series, "share of the samples", { tickformat: ".0%" });
  const ends = spread.shares.map((_, n) => spread.edges.slice(n, n + 2));
  const histogram = {
    type: "bar", x: ends.map(([a, b]) => (a + b) / 2), y: spread.shares, marker: { color: ORANGE },
    hovertext: ends.map(([a, b], n) => `${figure(a)} to ${figure(b)}: ${percent(spread.shares[n])}`),
  };
  const xaxis = axis(spread.axis);
  draw("spread", [histogram], { height: 280, bargap: 0.05, xaxis, yaxis: axis("share of the target", { tickformat: ".0%" }) });
  if (confusion) drawConfusion(confusion);
}

function drawConfusion({ strata, counts, totals }) {
  const cells = (cell) => counts.map((row, i) => row.map((count, j) => cell(count, i, j)));
  const matrix = {
    type: "heatmap", z: cells((count, i) => Math.sqrt(count / (totals[i] || 1))), zmin: 0, zmax: 1, xgap: 1, ygap: 1,
    colorscale: [[0, "#f7f7f7"], [1, "#56b4e9"]], showscale: false,
    text: cells((count) => String(count || "")), texttemplate: "%{text}",
    hovertext: cells((count, i, j) => lines(`${count} of ${totals[i]} ${strata[i]} taken for ${strata[j]}`)),
  };
  draw("confusion", [matrix], {
    height: 200 + strata.length * (strata.length > 12 ? 19 : 32),
    xaxis: named(strata, { title: { text: "answer" } }),
    yaxis: named(strata, { title: { text: "true" }, autorange: "reversed" }),
  });
}

function about(trial) {
  const score = trial.score === null ? "" : `, score ${trial.score.toFixed(3)}`;
  const parts = [`Trial ${trial.number}: ${trial.method}, ${trial.state}${score}`, trial.settings, trial.reason];
  return parts.filter(Boolean).map(lines).join("<br>");
}

function dots(trials, x, y) {
  return Object.entries(KINDS).map(([name, color]) => {
    const own = trials.filter((trial) => trial.kind === name);
    const marker = name === "winner" ? { color, size: 15, symbol: "star" } : { color, size: 9 };
    return { mode: "markers", name, marker, x: own.map(x), y: own.map(y), hovertext: own.map(about) };
  }).filter((trace) => trace.x.length);
}

function drawScores(trials) {
  const scored = trials.filter((trial) => trial.score !== null), score = (trial) => trial.score;
  const searched = scored.filter((trial) => !trial.labels); // A refit comes after the search, and is not judged by its score.
  let best = -Infinity;
  const soFar = {
    mode: "lines", x: searched.map((trial) => trial.number), y: searched.map((trial) => (best = Math.max(best, trial.score))),
    line: { shape: "hv", color: "black", width: 1 }, showlegend: false, hoverinfo: "skip",
  };
  const common = { showlegend: true, yaxis: axis("score") };
  draw("progress", [soFar, ...dots(searched, (trial) => trial.number, score)], { ...common, xaxis: counted("trial", soFar.x) });
  const audited = dots(scored.filter((trial) => trial.audited !== null), score, (trial) => trial.audited);
  const percents = data.auditIsPercent ? { tickformat: ".2~%", autorangeoptions: { clipmin: -0.03, clipmax: 1.03 } } : {};
  draw("audit", audited, { showlegend: true, xaxis: axis("score"), yaxis: axis(`audit ${data.auditMetric}`, percents) });
  if (!byId("setting")) return;
  const name = byId("setting").value, own = scored.filter((trial) => name in trial.params);
  const values = own.map((trial) => trial.params[name]), areNumbers = values.every((x) => typeof x === "number");
  const spansDecades = areNumbers && Math.min(...values) > 0 && Math.max(...values) > 20 * Math.min(...values);
  const scale = spansDecades ? { type: "log", dtick: 1 } : { type: areNumbers ? "linear" : "category" };
  const value = (trial) => (areNumbers ? trial.params[name] : plain(trial.params[name]));
  draw("against", dots(own, value, score), { showlegend: true, yaxis: axis("score"), xaxis: axis(plain(name), scale) });
}

function drawCurves(trials) {
  if (!byId("curve")) return;
  const name = byId("curve").value, traces = [];
  let [lowest, highest] = [Infinity, 0];
  for (const [kind, color] of Object.entries(KINDS)) {
    trials.filter((trial) => trial.kind === kind && trial.curves[name].length).forEach((trial, n) => {
      const points = trial.curves[name], y = points.map((point) => point[1]), isStopped = trial.state !== "complete";
      const last = isStopped || points.length === 1 ? (kind === "winner" ? 14 : 8) : 0;
      const symbol = isStopped ? "x" : kind === "winner" ? "star" : "circle";
      [lowest, highest] = [Math.min(lowest, ...y), Math.max(highest, ...y)];
      traces.push({
        mode: "lines+markers", name: kind, legendgroup: kind, showlegend: n === 0, x: points.map((point) => point[0]), y,
        line: { color, width: kind === "winner" ? 3 : 1 },
        marker: { color, symbol, opacity: 1, size: y.map((_, i) => (i === y.length - 1 ? last : 0)) },
        hovertext: points.map(([step, value]) => `${plain(name)} ${value} at step ${step}<br>${about(trial)}`),
      });
    });
  }
  // One wild trial would flatten the others.
  const scale = name !== "score" && lowest > 0 && highest > 5 ? { type: "log", dtick: 1 } : { type: "linear" };
  draw("curves", traces, { showlegend: true, xaxis: axis("step", { rangemode: "tozero" }), yaxis: axis(plain(name), scale) });
}

function filter() {
  const [method, kind, words] = ["method", "kind", "words"].map((id) => byId(id).value);
  const says = (trial) => `${trial.method} ${trial.groups.join(" ")} ${trial.settings} ${trial.reason || ""}`.toLowerCase();
  const trials = data.trials.filter(
    (trial) => (!method || trial.method === method) && (!kind || trial.groups.includes(kind)) && says(trial).includes(words.toLowerCase()),
  );
  const numbers = new Set(trials.map((trial) => trial.number));
  for (const row of document.querySelectorAll("[data-trial]")) row.hidden = !numbers.has(Number(row.dataset.trial));
  const unscored = trials.filter((trial) => trial.score === null).length;
  byId("shown").textContent = `${trials.length} of ${data.trials.length} trials${unscored ? `, ${unscored} with no score to chart` : ""}`;
  drawScores(trials);
  drawCurves(trials);
}

const choices = {
  method: data.trials.map((trial) => trial.method),
  kind: data.trials.flatMap((trial) => trial.groups),
  setting: data.settings,
  curve: data.curves,
  words: [],
};
for (const [id, options] of Object.entries(choices)) {
  for (const option of new Set(options)) byId(id).add(new Option(option));
  byId(id)?.addEventListener("input", filter);
}
// A function's trial is scored only once, which makes no curve.
const longCurve = data.curves.find((name) => data.trials.some((trial) => trial.curves[name].length > 1));
if (longCurve) byId("curve").value = longCurve;
drawDomains();
drawAnswers();
const shares = data.importances.map((x) => x[1]);
bars("importances", data.importances.map((x) => x[0]), [{ values: shares, colour: BLUE, notes: shares.map(percent) }], "share", { tickformat: ".0%" });
filter();
