// What needs a person now, why, and the command to start with.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { badge, card, command, endpointLink, quiet } from "./parts.js";

const SHOWN = 6;
const URGENT_FIRST = ["unreachable", "failing", "no_room", "awaiting_approval", "paused", "refused", "failed", "drift"];

function unreachable(rows) {
  const cells = rows.flatMap((row) => row.regions.filter((cell) => cell.stale));
  return [...Map.groupBy(cells, (cell) => cell.cluster ?? cell.region)].map(([cluster, here]) => ({
    key: `cluster ${cluster}`,
    title: h("b", {}, cluster),
    kind: "unreachable",
    why: `${here[0].error}. Its ${plural(here.length, "endpoint")} may still serve; the counts are the last known.`,
    command: "inferfleet doctor",
  }));
}

export function needsCard(rows) {
  const own = rows.filter((row) => row.need).map(({ name, need }) =>
    ({ ...need, key: `need ${name}`, title: h("a", { href: endpointLink(name) }, name) }));
  const needs = [...unreachable(rows), ...own].sort((a, b) => URGENT_FIRST.indexOf(a.kind) - URGENT_FIRST.indexOf(b.kind));
  const entry = (one) => h("li", { "data-key": one.key },
    h("div", { class: "line" }, one.title, badge(one.kind)), h("p", {}, one.why), command(one.command));
  if (!needs.length) return card("needs", "Nothing needs a person");
  return card("needs", `Needs a person: ${needs.length}`, h("ol", {}, needs.slice(0, SHOWN).map(entry)),
    needs.length > SHOWN && quiet(`${needs.length - SHOWN} more are first in the table.`));
}
