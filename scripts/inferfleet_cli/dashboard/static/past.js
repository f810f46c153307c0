// What happened to an endpoint: its revisions and its events.

import { h } from "./dom.js";
import { moment, words } from "./format.js";
import { badge, card, code, quiet } from "./parts.js";

const SHOWN_EVENTS = 8;

function difference({ field, change, before, after }) {
  const hidden = before === null && after === null;
  return h("li", {}, code(field), h("div", {},
    hidden && h("span", { class: "quiet" }, `${change}; value not shown`),
    before !== null && h("del", {}, before),
    after !== null && h("ins", {}, after)));
}

function revision(entry) {
  return h("li", { "data-key": `revision ${entry.revision}` },
    h("div", { class: "line" }, code(entry.revision), badge(entry.outcome),
      h("small", {}, moment(entry.at), entry.by && ` by ${entry.by}`,
        entry.differences && ` · against ${entry.compared_with}`)),
    entry.message ? h("p", {}, entry.message) : null,
    Object.entries(entry.checks).map(([region, one]) =>
      h("p", { class: "checks" }, `Checks in ${region} `, badge(one.outcome), " ", one.message)),
    entry.differences ? h("ul", { class: "diff" }, entry.differences.map(difference)) : quiet(code(entry.image)));
}

export const historyCard = (history) =>
  card("history", "History",
    history.length ? h("ol", { class: "entries" }, history.map(revision)) : quiet("No revision yet."));

function gist(detail) {
  const change = detail.state && [detail.previous_state, detail.state].filter(Boolean).map(words).join(" → ");
  const drift = detail.object &&
    [detail.object, detail.field, detail.change, detail.manager && `by ${detail.manager}`].filter(Boolean).join(" ");
  const step = detail.phase && `${words(detail.phase)}, step ${detail.step}`;
  return [detail.region, change, step, detail.action, drift, detail.message ?? detail.error ?? (!change && detail.revision)]
    .filter(Boolean).join(" · ");
}

export function eventsCard(events) {
  const list = (some) => h("ol", { class: "events" }, some.map((event) =>
    h("li", {}, h("small", {}, moment(event.at)), h("div", {}, h("b", {}, event.type), h("p", {}, gist(event.detail))))));
  const older = events.slice(SHOWN_EVENTS);
  return card("events", "Recent events",
    events.length ? list(events.slice(0, SHOWN_EVENTS)) : quiet("None in the last 30 days."),
    older.length > 0 && h("details", {}, h("summary", {}, `${older.length} earlier`), list(older)));
}
