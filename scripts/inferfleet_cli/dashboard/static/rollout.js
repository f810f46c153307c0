// The present or last rollout: its waves, its steps, and canary against stable in each region.

import { h } from "./dom.js";
import { count, duration, figure, percent, plural, timeOfDay } from "./format.js";
import { badge, card, code, quiet, table, tone } from "./parts.js";
import { plot } from "./plot.js";

const ARMS = ["canary", "stable"];
const MEASURES = [
  { title: "Error rate", field: "error_rate", format: percent, least: 0.01 },
  { title: "Mean latency", field: "latency_ms", format: duration, least: 1 },
  { title: "Mean time to first token", field: "first_token_ms", format: duration, least: 1 },
  { title: "Mean time per output token", field: "per_token_ms", format: duration, least: 1 },
  { title: "Refused with a 4xx", field: "refused_rate", format: percent, least: 0.01 },
  { title: "Broke off after a 200", field: "dropped_rate", format: percent, least: 0.01 },
];
const ENDED = ["rolling_back", "rolled_back", "superseded"];

function waves({ waves, steps }, phase) {
  const ended = ENDED.includes(phase);
  const toneOf = ({ progress }) => (progress === "present" ? tone(phase) : tone(ended ? null : progress));
  const said = ended
    ? { done: phase === "superseded" ? "done" : "undone", present: "stopped here", ahead: "not reached" }
    : { done: "done", present: "now", ahead: "waiting" };
  const step = (one) =>
    h("li", { class: toneOf(one), "aria-current": one.progress === "present" && "step" },
      one.progress === "done" ? "✓ " : "", `${figure(one.weight)}%`, one.approve && " + approval", one.bake && " + bake");
  return h("ol", { class: "waves" }, waves.map((wave, index) =>
    h("li", { class: `wave ${wave.progress} ${toneOf(wave)}` },
      h("small", {}, `Wave ${index + 1} · ${said[wave.progress]}`),
      h("b", {}, wave.regions.join(", ")),
      wave.progress === "present" && h("ol", { class: "steps", "aria-label": "Steps" }, steps.map(step)))));
}

function chart(comparison, measure) {
  const overall = (arm) => `${arm} ${measure.format(comparison[arm][measure.field])}`;
  const measured = ARMS.some((arm) => comparison[arm][measure.field] !== null);
  const label = `${measure.title} in ${comparison.region}: ${ARMS.map(overall).join(", ")}`;
  return h("figure", {},
    h("figcaption", {}, h("b", {}, measure.title), ARMS.map((arm) => h("span", { class: `key ${arm}` }, overall(arm)))),
    measured ? plot(comparison.series, measure, label) : quiet("Not measured yet."));
}

function figures({ series, canary, stable }) {
  const both = (field, format) => (sample) => ARMS.map((arm) => format(sample[arm][field])).join(" / ");
  return h("details", {},
    h("summary", {}, `As a table: ${plural(canary.requests, "request")} to the canary, ${count(stable.requests)} to stable`),
    table([
      ["Until", (sample) => timeOfDay(sample.at)],
      ["Weight", (sample) => `${figure(sample.weight)}%`, "number"],
      ["Requests (canary / stable)", both("requests", count), "number"],
      ...MEASURES.map(({ title, field, format }) => [title, both(field, format), "number"]),
    ], series));
}

function comparison(one, passed) {
  const served = one.canary.requests + one.stable.requests > 0;
  // The last look at a good revision came when there was no stable pod left to compare with.
  const verdict = passed && one.canary.requests && one.stable.requests ? { outcome: "passed" } : one.verdict;
  return h("div", { class: "comparison", "data-key": `comparison ${one.region}` },
    h("div", { class: "line" }, h("h3", {}, one.region), badge(verdict.outcome), h("span", {}, verdict.message)),
    served && [h("div", { class: "charts" }, MEASURES.map((measure) => chart(one, measure))), figures(one)]);
}

export function rolloutCard(rollout, inspection) {
  const passed = ({ region, verdict }) => verdict.outcome !== "failing" &&
    inspection.waves.some((wave) => wave.progress === "done" && wave.regions.includes(region));
  return card("rollout", "Rollout",
    h("div", { class: "line" }, badge(rollout.phase), code(rollout.revision),
      h("span", {}, rollout.message)),
    inspection && [waves(inspection, rollout.phase), inspection.comparisons.map((one) => comparison(one, passed(one)))]);
}
