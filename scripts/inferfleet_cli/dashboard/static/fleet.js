// Endpoints by regions. The filter, the order and the page are in the URL.

import { h } from "./dom.js";
import { NONE, count, moment, money, plural, total, totalText, words } from "./format.js";
import { needsCard } from "./needs.js";
import { badge, endpointLink, quiet, regionState, replicas, tone } from "./parts.js";

// Laying out a table is what takes time, so the work is bounded by this and not by the fleet.
const PAGE_ROWS = 100;
const WORST_FIRST = [
  "DEPLOY_FAILED", "UNHEALTHY", "UPDATING", "UPSCALING", "DOWNSCALING", "PENDING", "HEALTHY", "STOPPED",
];
const mostFirst = (field) => (row) => -(total(row.regions, field).sum ?? -1);
const ORDERS = new Map([
  ["state", (row) => WORST_FIRST.indexOf(row.state) + (row.need ? 0 : WORST_FIRST.length)],
  ["name", () => 0],
  ["gpus", mostFirst("gpus")],
  ["cost", mostFirst("cost_per_hour")],
]);

const STATE_WORDS = new Set(WORST_FIRST.map((state) => state.toLowerCase()));
const DAY_MS = 86400000;

function matches(row, terms) {
  const cells = row.regions.map((cell) => `${cell.cluster ?? ""} ${cell.region} ${regionState(cell)}${driftOf(cell) ? " drift" : ""}`);
  const text = [row.name, row.state, words(row.state), row.need && words(row.need.kind), row.message, row.namespace, row.image, ...row.labels, ...cells]
    .join(" ").toLowerCase();
  // "healthy" is not part of "unhealthy", nor "team=a" of "team=ads".
  return terms.every((term) => {
    if (STATE_WORDS.has(term)) return row.state.toLowerCase() === term || row.name.includes(term);
    return /.=./.test(term) ? row.labels.some((label) => label.toLowerCase() === term) : text.includes(term);
  });
}

function driftOf(cell) {
  if (cell.drifted) return h("span", { class: "tag warn" }, "drift");
  const lately = Date.now() - Date.parse(cell.drifted_at) < DAY_MS;
  return lately && h("span", { class: "tag idle", title: moment(cell.drifted_at) }, "drift repaired");
}

function tiles(rows, all, cells) {
  const tile = (id, label, value, note) =>
    h("div", { class: "tile", id }, h("dt", {}, label), h("dd", {}, h("b", {}, value), h("small", {}, note)));
  const summed = (id, label, field, format, usual) => {
    const { missing } = total(cells, field);
    const note = missing ? `unknown for ${count(missing)} of ${plural(cells.length, "deployment")}` : usual;
    return tile(id, label, totalText(cells, field, format), note);
  };
  const troubled = rows.filter((row) => tone(row.state) === "bad").length;
  const regions = new Set(cells.map((cell) => cell.region)).size;
  const seen = cells.filter((cell) => !cell.stale);
  // Spare pods in one place do not make up for dead ones in another.
  const ready = seen.reduce((sum, cell) => sum + Math.min(cell.replicas_ready, cell.replicas_desired), 0);
  const unseen = total(cells.filter((cell) => cell.stale), "replicas_desired").sum;
  const asked = `of ${count(total(cells, "replicas_desired").sum)} asked for${unseen ? `; ${count(unseen)} out of sight` : ""}`;
  return h("dl", { class: "tiles" },
    tile("endpoints", "Endpoints", count(rows.length),
      rows.length < all.length ? `of ${count(all.length)}` : `${count(troubled)} failed or unhealthy`),
    tile("pods", "Replicas ready", count(ready), asked),
    summed("gpus", "GPUs", "gpus", count, `in ${plural(regions, "region")}`),
    summed("cost", "Cost per hour", "cost_per_hour", money, "US dollars"),
  );
}

function filters(found, regions, query) {
  const chosen = query.get("state") ?? "";
  const chip = (state, label, number) =>
    h("button", { class: `chip ${tone(state)}`, name: "state", value: state, "data-key": `state ${state}`,
      "aria-pressed": String(state === chosen) }, label, " ", h("b", {}, count(number)));
  const having = (state) => found.filter((row) => row.state === state).length;
  const states = WORST_FIRST.filter((state) => state === chosen || having(state));
  const region = query.get("region");
  return h("div", { class: "filters", role: "search" },
    h("input", { type: "search", name: "q", value: query.get("q") ?? "", placeholder: "Name, team=a, image  ( / )",
      "aria-label": "Search endpoints", autocomplete: "off", spellcheck: "false" }),
    h("select", { name: "region", "aria-label": "Region" }, h("option", { value: "" }, "All regions"),
      [...new Set([...regions, region].filter(Boolean))].map((one) =>
        h("option", { value: one, selected: one === region }, one))),
    chip("", "all", found.length),
    states.map((state) => chip(state, words(state), having(state))),
  );
}

function usage(gpus, cost) {
  const price = cost === "unknown" ? "cost unknown" : `${cost}/h`;
  return h("small", {}, gpus === NONE ? price : `${gpus} GPU · ${price}`);
}

function regionCell(cell) {
  if (!cell) return h("td", { class: "absent" }, NONE);
  const state = regionState(cell);
  const said = { unreachable: `unreachable, was ${replicas(cell)}`, asleep: "asleep" }[state] ?? `${replicas(cell)} ${words(state)}`;
  const cluster = cell.moving_to ? `→ ${cell.moving_to}` : cell.cluster !== cell.region && cell.cluster;
  return h("td", { class: "site", "data-region": cell.region },
    h("span", { class: `dot ${tone(state)}` }, said),
    cell.checking && h("span", { class: "tag" }, "checking"),
    cluster && h("span", { class: "tag idle" }, cluster),
    cell.canary && h("span", { class: "tag" }, `canary ${count(cell.canary.weight)}%`),
    driftOf(cell),
    usage(count(cell.gpus), money(cell.cost_per_hour)),
  );
}

const sums = (cells) => [
  h("td", { class: "number" }, totalText(cells, "gpus", count)),
  h("td", { class: "number" }, totalText(cells, "cost_per_hour", money)),
];

// "Updating" would hide that nothing moves until someone acts.
function shownState(row) {
  if (["awaiting_approval", "paused", "no_room"].includes(row.need?.kind) && row.state !== "DEPLOY_FAILED") return row.need.kind;
  const onlyUnseen = row.state === "UNHEALTHY" && !row.need && row.regions.some((cell) => cell.stale);
  return onlyUnseen ? "unreachable" : row.state;
}

function endpointRow(row, regions) {
  const calm = ["HEALTHY", "STOPPED"].includes(row.state);
  return h("tr", {},
    h("th", { scope: "row" },
      h("a", { href: endpointLink(row.name), class: "row-link", "data-key": `endpoint ${row.name}` }, row.name),
      h("small", {}, [row.namespace, ...row.labels, row.image].filter(Boolean).join(" · ")),
      (row.need || !calm) && h("p", {}, row.need?.why ?? row.message)),
    h("td", { class: "state" }, badge(shownState(row))),
    sums(row.regions),
    regions.map((region) => regionCell(row.regions.find((cell) => cell.region === region))),
  );
}

function grid(shown, cells, regions, order) {
  const sortable = (value, label, kind) =>
    h("th", { scope: "col", class: kind, "aria-sort": value === order && (kind ? "descending" : "ascending") },
      h("button", { name: "sort", value }, label));
  const regionTotal = (region) => {
    const here = cells.filter((cell) => cell.region === region);
    return h("td", { class: "site" }, plural(here.length, "endpoint"),
      usage(totalText(here, "gpus", count), totalText(here, "cost_per_hour", money)));
  };
  return h("div", { class: "card flush scroll" }, h("table", { id: "fleet", "aria-label": "Endpoints by regions" },
    h("thead", {},
      h("tr", {}, sortable("name", "Endpoint"), sortable("state", "State"), sortable("gpus", "GPUs", "number"),
        sortable("cost", "Cost/h", "number"), regions.map((one) => h("th", { scope: "col", class: "site" }, one))),
      h("tr", { class: "totals" }, h("th", { scope: "row", colspan: 2 }, "Total"), sums(cells),
        regions.map(regionTotal))),
    h("tbody", {}, shown.map((row) => endpointRow(row, regions))),
  ));
}

function pager(page, pages) {
  const turn = (to, label) => h("button", { name: "page", value: to, disabled: to < 1 || to > pages }, label);
  return h("nav", { class: "pager", "aria-label": "Pages" },
    turn(page - 1, "Previous"), `Page ${page} of ${pages}`, turn(page + 1, "Next"));
}

export function fleetView({ endpoints }, query) {
  const title = h("h1", { class: "unseen" }, "Endpoints");
  if (!endpoints.length) return [title, quiet("There are no endpoints yet. Add one with inferfleet apply -f FILE.")];
  const terms = (query.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const regions = [...new Set(endpoints.flatMap((row) => row.regions.map((cell) => cell.region)))].sort();
  const [region, state] = [query.get("region") || terms.find((term) => regions.includes(term)), query.get("state")];
  const inRegion = (row) => ({ ...row, regions: row.regions.filter((cell) => cell.region === region) });
  const found = (region ? endpoints.map(inRegion).filter((row) => row.regions.length) : endpoints)
    .filter((row) => !terms.length || matches(row, terms));
  const order = ORDERS.has(query.get("sort")) ? query.get("sort") : "state";
  const rows = found.filter((row) => !state || row.state === state)
    .map((row) => [ORDERS.get(order)(row), row]).sort((a, b) => a[0] - b[0]).map(([, row]) => row);
  const cells = rows.flatMap((row) => row.regions);
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(Number.parseInt(query.get("page"), 10) || 1, pages));
  const shown = rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);
  return [
    title,
    needsCard(rows),
    tiles(rows, endpoints, cells),
    filters(found, regions, query),
    rows.length ? grid(shown, cells, region ? [region] : regions, order) : quiet("No endpoint matches."),
    pages > 1 && pager(page, pages),
  ];
}
