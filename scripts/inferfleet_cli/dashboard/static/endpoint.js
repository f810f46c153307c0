// One endpoint.

import { h } from "./dom.js";
import { NONE, count, duration, moment, money, totalText } from "./format.js";
import { badge, card, code, command, quiet, regionState, replicas, table } from "./parts.js";
import { eventsCard, historyCard } from "./past.js";
import { rolloutCard } from "./rollout.js";

const instanceTypes = (row) => row.instance_types.join(", ") || NONE;

function heading(endpoint, history) {
  const proven = history?.some((entry) => entry.revision === endpoint.revision && entry.outcome === "completed");
  const written = [endpoint.updated_at && moment(endpoint.updated_at), endpoint.updated_by].filter(Boolean);
  const facts = [
    ["Image asked for", code(endpoint.image)],
    [proven ? "Stable revision" : "Revision", code(endpoint.revision)],
    ["Namespace", endpoint.namespace],
    ["Labels", endpoint.labels.join(", ")],
    ["GPUs", totalText(endpoint.regions, "gpus", count)],
    ["Cost per hour", totalText(endpoint.regions, "cost_per_hour", money)],
    ["Written", written.join(" by ")],
    ["Failure", code(endpoint.failure?.code)],
  ];
  return h("div", { class: "heading" },
    h("div", { class: "line" }, h("h1", {}, endpoint.name), badge(endpoint.state)),
    h("p", {}, endpoint.message ?? "inferfleet has not reported on this item yet."),
    endpoint.need && h("div", { class: "line", id: "need" }, badge(endpoint.need.kind), command(endpoint.need.command)),
    h("dl", { class: "facts" }, facts.filter(([, value]) => value && value !== NONE)
      .map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))));
}

function regionsCard(regions) {
  const note = (label, text) => text && h("div", {}, h("span", { class: "quiet" }, `${label} `), text);
  const canary = ({ canary }) =>
    canary && h("small", {}, "canary ", code(canary.revision), ` ${count(canary.weight)}%`);
  return card("regions", "Regions", regions.length ? table([
    ["Region", (one) => [h("b", {}, one.region), one.cluster !== one.region && h("small", {}, one.cluster)], "tight"],
    ["State", (one) => badge(regionState(one))],
    ["Ready", (one) => `${one.stale ? "was " : ""}${replicas(one)}`, "number"],
    ["Revision", (one) => [code(one.revision) || NONE, canary(one)], "tight"],
    ["GPUs", (one) => count(one.gpus), "number"],
    ["Cost/h", (one) => money(one.cost_per_hour), "number"],
    ["Instances", instanceTypes, "tight"],
    ["Notes", (one) => [
      one.error && h("div", { class: "error" }, one.error),
      note("Checks", one.checks && `${one.checks.outcome} for ${one.checks.revision}` + (one.checks.message && `: ${one.checks.message}`)),
      note("Moving to", one.moving_to),
      note("Scaling", one.scaling),
      note("Weights", one.weights),
      note("URL", code(one.endpoint_url)),
    ], "prose"],
  ], regions) : quiet("It is in no region."));
}

function driftCard(regions, drift) {
  const same = (a, b) => a.object === b.object && a.field === b.field;
  const rows = Object.entries(drift ?? {}).flatMap(([region, { findings, recent }]) => [
    ...findings.map((finding) => ({ ...finding, region, open: true })),
    ...recent.filter(({ finding }) => !findings.some((open) => same(open, finding)))
      .map(({ finding, at }) => ({ ...finding, region, at })).reverse(),
  ]);
  // Status says when repairs are backing off, and is all there is without the state table.
  const said = regions.flatMap(({ region, drift: lines }) =>
    lines.filter((line) => !rows.some((row) => row.open && row.region === region && line.startsWith(row.object)))
      .map((line) => h("p", {}, `${region}: ${line}`)));
  return card("drift", "Drift", said, rows.length > 0 && table([
    ["Region", (row) => row.region, "tight"],
    ["Now", (row) => (row.open ? badge("drift") : badge("resolved"))],
    ["Object", (row) => code(row.object), "prose"],
    ["Field", (row) => code(row.field) || NONE, "prose"],
    ["Change", (row) => [row.manager ? `${row.change} by ${row.manager}` : row.change,
      row.wanted && h("del", {}, row.wanted), row.found && h("ins", {}, row.found)], "prose"],
    ["When", (row) => (row.at ? moment(row.at) : NONE), "tight"],
  ], rows), !rows.length && !said.length && quiet("None found."));
}

function ranking({ chosen, ready_seconds: ready }) {
  const place = chosen ? "Among the best that fit" : "Fits, but ranks below the chosen";
  return ready === null ? place : `${place}; ready in about ${duration(1000 * ready)}`;
}

const placementCard = (placement) =>
  card("placement", "Placement", table([
    ["Region", (one) => h("b", {}, one.region), "tight"],
    ["Choice", (one) => badge(one.chosen ? "chosen" : "passed_over")],
    ["Instances", instanceTypes, "tight"],
    ["Cost/h", (one) => money(one.cost_per_hour), "number"],
    ["Reason", (one) => one.reason ?? ranking(one), "prose"],
  ], placement));

export function endpointView({ endpoint, inspection, uninspected, restore }, query, fleetLink) {
  const back = h("a", { class: "back", href: fleetLink }, "← All endpoints");
  if (!endpoint) {
    const gone = restore && h("p", {}, `It was deleted. Until ${moment(restore.until)}, `, command(restore.command), " brings it back.");
    return [back, h("h1", {}, query.get("name")), gone || quiet("There is no such endpoint.")];
  }
  return [
    back,
    heading(endpoint, inspection?.history),
    regionsCard(endpoint.regions),
    endpoint.rollout && rolloutCard(endpoint.rollout, inspection),
    inspection
      ? h("div", { class: "columns" }, historyCard(inspection.history), eventsCard(inspection.events))
      : card("history", "History", quiet(`History, events and plots are not available: ${uninspected}`)),
    driftCard(endpoint.regions, inspection?.drift),
    endpoint.placement.length > 0 && placementCard(endpoint.placement),
  ];
}
