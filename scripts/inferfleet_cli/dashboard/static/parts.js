// Pieces that both views use.

import { h } from "./dom.js";
import { count, words } from "./format.js";

const TONES = {
  good: ["HEALTHY", "running", "completed", "passing", "passed", "done", "chosen"],
  bad: ["DEPLOY_FAILED", "UNHEALTHY", "error", "failed", "failing", "rolling_back", "rolled_back", "refused"],
  busy: ["UPDATING", "UPSCALING", "DOWNSCALING", "creating", "updating", "progressing", "baking", "started"],
  warn: ["paused", "awaiting_approval", "holding", "no_data", "blocked", "no_metrics", "stopping", "deleting", "drift",
    "no_room", "unreachable"],
};

export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";
export const badge = (state) => h("span", { class: `badge ${tone(state)}` }, words(state));
export const code = (text) => text && h("code", {}, text);
export const quiet = (...content) => h("p", { class: "quiet" }, content);
export const replicas = (cell) => `${count(cell.replicas_ready)}/${count(cell.replicas_desired)}`;
export const command = (text) => h("code", { class: "command" }, text);

// An autoscaled endpoint at zero is as it should be, and one in a silent cluster may well be serving.
export function regionState(cell) {
  if (cell.stale) return "unreachable";
  return cell.state === "running" && cell.replicas_desired === 0 ? "asleep" : cell.state;
}

export const endpointLink = (name) => `#/endpoint?${new URLSearchParams({ name })}`;

export const card = (id, title, ...content) =>
  h("section", { class: "card", id, "data-key": id, "aria-label": title }, h("h2", {}, title), content);

// A column is [heading, cell of a row, class].
export function table(columns, rows) {
  const head = columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading));
  const body = rows.map((row) => h("tr", {}, columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}
