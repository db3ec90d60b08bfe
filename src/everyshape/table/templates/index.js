"use strict";
// The first page: what the search finds, as answers for the reader's setup or as a table along one part of it.

const FIRST_ROWS = 40;
const ROWS_UNDER_A_HEADING = 20;
const SEVERITY = ["mismatch", "fail", "unsupported", "inconclusive", "invalid", "pass", "shapes", "skip"];
const NOT_RUN = { status: "skip", level: "Not run", rest: ".", fix: "", finding: 0 };
const filters = document.getElementById("filters");
const results = document.getElementById("results");

const copyOf = (id) => document.getElementById(id).content.cloneNode(true);
const answerAt = (each, target) => each.fixed ?? each.answers.get(target) ?? NOT_RUN;
const isGenerated = (each) => ["op", "model"].includes(each.family);
// An error is answered on the setup that raised it, and that may not be the reader's.
const targetOf = ({ raisedOn }, setup) => nearest(raisedOn ?? [], setup) ?? setup.target;
const answerTo = (each, setup) => answerAt(each.of, targetOf(each, setup));
const wrappable = (id) => id.split(/(?<=[/_.])/).flatMap((part) => [part, element("wbr")]);

// To the finding of the very setup that the row speaks of.
function link(each, setup) {
  const [target, { finding }] = [targetOf(each, setup), answerTo(each, setup)];
  const address = each.of.page + (target === setup.target ? "" : query(TARGETS[target])) + (finding ? `#finding-${finding}` : "");
  return element("a", { href: address }, wrappable(each.of.id));
}

const caseLink = (id) => element("a", { href: BY_ID.get(id).page }, id);
const linked = (text) => text.split(/(?<=The case )([\w/]+)/).flatMap((part) => (BY_ID.has(part) ? caseLink(part) : prose(part)));

function elsewhere(each, setup) {
  const target = nearest([...each.answers].filter(([, { status }]) => status !== "skip").map(([number]) => number), setup);
  if (target === undefined) return [];
  const { level, rest } = each.answers.get(target);
  return [` On ${describe(TARGETS[target])}: ${level}`, ...prose(rest)];
}

function answerList(hits, setup) {
  const items = hits.map((each) => {
    const [target, answer] = [targetOf(each, setup), answerTo(each, setup)];
    const where = answer.where ?? (target !== setup.target && describe(TARGETS[target]));
    const yours = answerAt(each.of, setup.target);
    return element("li", {},
      element("p", { className: "name" }, mark(answer.status), " ", link(each, setup), " ", element("span", { className: "note" }, prose(each.of.summary))),
      element("p", {}, where && ["On ", element("span", { className: "where" }, where), ": "], element("b", {}, answer.level), prose(answer.rest), answer === NOT_RUN && elsewhere(each.of, setup)),
      answer.fix && element("p", { className: "fix" }, "Fix: ", linked(answer.fix)),
      yours !== answer && yours.status === "pass" && element("p", { className: "fix" }, `This case passes on ${describe(setup)}.`));
  });
  return element("ul", { className: "answers" }, items);
}

function columnsAlong(part, setup) {
  const values = { torch: SETUPS.torches.map(([torch]) => torch), exporter: Object.keys(SETUPS.exporters), runtime: Object.keys(SETUPS.runtimes) };
  return values[part].map((value) => {
    const wanted = { ...setup, [part]: value };
    const { target, opset } = settle(wanted).target < 0 ? settle({ ...wanted, opset: "" }) : settle(wanted);
    return { target, value, note: opset ? `opset ${opset}` : "not run", about: own(SETUPS[`${part}s`] ?? {}, value) };
  });
}

function matrix(hits, columns, setup) {
  const heading = () => element("tr", { className: "heading" }, element("th", { scope: "col" }, "case"),
    columns.map(({ value, note }) => element("th", { scope: "col" }, value.replaceAll("+", "\u200b+"), element("small", {}, note))));
  const cell = ({ status, level, rest }) =>
    element("td", {}, element("span", { className: `mark ${status}`, role: "img", ariaLabel: SETUPS.words[status], title: level + rest }, SETUPS.marks[status]));
  const rows = hits.flatMap((each, index) => [
    index % ROWS_UNDER_A_HEADING === 0 && heading(),
    element("tr", {}, element("th", { scope: "row" }, link(each, setup)), columns.map(({ target }) => cell(each.of.answers.get(target) ?? NOT_RUN))),
  ]);
  return element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: "Verdicts" }, element("table", { className: "matrix" }, element("tbody", {}, rows)));
}

function columnKey(columns) {
  const terms = columns.filter(({ about }) => about).flatMap(({ value, about }) => [element("dt", {}, value), element("dd", {}, prose(about))]);
  return terms.length && element("details", {}, element("summary", {}, "What the columns are"), element("dl", {}, terms));
}

function errorCard({ kind, meaning, causes, instances }) {
  const items = causes.map(({ text, case: id }) => element("li", {}, prose(text), " ", BY_ID.has(id) && caseLink(id)));
  return element("section", { className: "card", id: "error", ariaLabel: "Your error" },
    element("p", {}, element("b", {}, prose(meaning))),
    items.length > 1 && !kind.telling && element("p", {}, "The usual causes:"),
    items.length && element("ul", {}, items),
    kind.check && !instances.length && [element("p", {}, "To see what holds for your model, and at which line:"), copyOf("check")]);
}

function similarNames(hits) {
  const links = hits.slice(0, FIRST_ROWS).map(({ of }) => element("li", {}, caseLink(of.id), " ", element("span", { className: "note" }, prose(of.summary))));
  return element("section", { id: "similar" }, element("h2", {}, "Other things, with a similar name or those words"), element("ul", {}, links),
    hits.length > FIRST_ROWS && element("p", { className: "note" }, `And ${hits.length - FIRST_ROWS} more: type more of the name.`));
}

function tally(hits, setup) {
  const counts = SEVERITY.map((status) => [hits.filter((each) => answerTo(each, setup).status === status).length, SETUPS.words[status]]);
  return `${hits.length} of ${CASES.length} cases: ${counts.filter(([count]) => count).map(([count, words]) => `${words} ${count}`).join(" · ")}`;
}

function drawIndex(setup) {
  for (const field of filters.querySelectorAll("[name]")) if (field.value !== (view[field.name] ?? "")) field.value = view[field.name] ?? "";
  const { error, groups, similar } = search(view.q ?? "");
  const status = (each) => answerTo(each, setup).status;
  const isOfFamily = (each) => !view.family || each.of.family === view.family;
  const isWanted = (each) => isOfFamily(each) && (!view.status || status(each) === view.status);
  const worse = (a, b) => Boolean(b.isNamed) - Boolean(a.isNamed) || Boolean(a.of.fixed && !view.q) - Boolean(b.of.fixed && !view.q)
    || SEVERITY.indexOf(status(a)) - SEVERITY.indexOf(status(b)) || isGenerated(a.of) - isGenerated(b.of);
  const kept = groups.map((group) => ({ ...group, hits: group.hits.filter(isWanted).sort(group.isRanked ? () => 0 : worse) }));
  const [all, found] = [kept, groups].map((each) => each.flatMap(({ hits }) => hits));
  const ofThisSetup = found.filter(({ of }) => !of.fixed);
  const hasRun = !ofThisSetup.length || ofThisSetup.some((each) => status(each) !== "skip");
  const unknown = view.status && view.status !== "skip" ? found.filter((each) => isOfFamily(each) && status(each) === "skip") : [];
  const columns = view.view && columnsAlong(view.view, setup);

  const parts = [error && errorCard(error)];
  if (!hasRun) {
    parts.push(element("p", { className: "notice", id: "not-run" }, element("b", {}, "Not run: "), `there is no verdict here for ${describe(setup)}. ${whyNotRun(setup)}`));
  } else if (unknown.length) {
    const show = element("button", { type: "button", onclick: () => change({ status: "skip" }) }, "Show them");
    parts.push(element("p", { className: "notice", id: "unknown" }, `${unknown.length} more were not run on this setup, and any of them may belong here. `, show));
  }
  if (all.length) parts.push(copyOf("legend"), columns && columnKey(columns));
  let room = view.all ? Infinity : FIRST_ROWS;
  for (const { title, hits } of kept.filter(({ hits }) => hits.length)) {
    const first = hits.slice(0, Math.max(room, 0));
    room -= hits.length;
    if (first.length) parts.push(title && element("h2", {}, title), columns ? matrix(first, columns, setup) : answerList(first, setup));
  }
  if (room < 0) parts.push(element("button", { type: "button", id: "more", onclick: showAll }, `Show all ${all.length}`));
  if (!found.length && !error) {
    parts.push(element("div", { id: "nothing" }, element("p", {}, "No case has that name, and it is no error that is known here. This finds a fault in your own model:"), copyOf("check")));
  } else if (hasRun && found.length && !all.length) {
    parts.push(element("p", { id: "nothing" }, `The filters leave out all ${found.length} cases that were found.`));
  }
  if (similar.length) parts.push(similarNames(similar));
  results.replaceChildren(...parts.filter(Boolean));
  document.getElementById("shown").textContent = all.length ? tally(all, setup) : "";
  results.querySelector(".scroll")?.scrollTo(history.state?.left ?? 0, 0);
}

function showAll() {
  change({ all: "1" });
  results.querySelectorAll(".answers .name a, .matrix a")[FIRST_ROWS].focus({ preventScroll: true });
}

filters.addEventListener("input", ({ target }) => change({ all: "", [target.name]: target.value }));
// A text field would run a log's lines together.
filters.q.addEventListener("paste", (event) => {
  event.preventDefault();
  filters.q.setRangeText(event.clipboardData.getData("text").replace(/\s+/g, " "), filters.q.selectionStart, filters.q.selectionEnd, "end");
  change({ all: "", q: filters.q.value });
});
// The browser puts back the place in the page, but not that in a table's own frame.
results.addEventListener("click", () => history.replaceState({ ...history.state, left: results.querySelector(".scroll")?.scrollLeft }, ""));
start(drawIndex);
