"use strict";
// Filters the matrix. The filters are kept in the address, so that a view can be linked to.

const form = document.getElementById("filters");
const table = document.querySelector(".matrix");
const [runtimeRow, exporterRow, torchRow] = table.tHead.rows;
const headings = (row) => [...row.querySelectorAll("[data-runtime]")];
const columns = headings(torchRow);
const rows = [...table.querySelectorAll("tr[data-case]")].map((element) => ({
  element,
  cells: [...element.querySelectorAll("td")],
  ...JSON.parse(element.dataset.search),
}));

const allows = (wanted, values) => !wanted || values.split(" ").includes(wanted);

// Colour codes, node names and whatever has a number in it differ from model to model.
function words(text) {
  const steady = text.replace(/\[[0-9;]+m|Name:'[^']*'/g, " ").toLowerCase();
  return (steady.match(/\w+/g) || []).filter((word) => /^\D+([123]d\D*)?$/.test(word));
}

function pairs(text) {
  const own = words(text);
  return own.slice(1).map((word, index) => `${own[index]} ${word}`);
}

// Returns the message that matches, "" where the case's description does, and null where nothing does.
function searcher(query) {
  const steady = words(query);
  const terms = steady.length > 2 ? steady : query.toLowerCase().match(/\w+/g) || [];
  const pasted = new Set(pairs(query));
  const hasTerms = (text) => terms.every((term) => text.toLowerCase().includes(term));
  const isPasted = (message) => {
    const own = pairs(message.replace(/^\w+: (Error in )?/, ""));
    return own.length > 2 && own.filter((pair) => pasted.has(pair)).length >= 0.85 * own.length;
  };
  return (row) => {
    if (hasTerms(row.about)) return "";
    return row.messages.find((message) => hasTerms(message) || isPasted(message)) ?? null;
  };
}

function showColumns(wanted) {
  for (const column of columns) {
    const names = ["runtime", "exporter", "torch", "opset"];
    column.hidden = !names.every((name) => allows(wanted[name], column.dataset[name]));
  }
  for (const group of [...headings(runtimeRow), ...headings(exporterRow)]) {
    const isOwn = (column) => Object.entries(group.dataset).every(([k, v]) => column.dataset[k] === v);
    const span = columns.filter((column) => !column.hidden && isOwn(column)).length;
    group.hidden = span === 0;
    group.colSpan = span || 1;
  }
  const width = 1 + columns.filter((column) => !column.hidden).length;
  for (const heading of table.querySelectorAll(".family th")) heading.colSpan = width;
}

function showRow(row, wanted, hit) {
  let hasStatus = false;
  row.cells.forEach((cell, index) => {
    cell.hidden = columns[index].hidden;
    for (const mark of cell.children) {
      mark.hidden = cell.hidden || !allows(wanted.opset, mark.dataset.opset);
      hasStatus ||= !mark.hidden && allows(wanted.status, mark.className);
    }
  });
  const { element } = row;
  const inFamily = !wanted.family || wanted.family === element.parentElement.dataset.family;
  element.hidden = !(hit !== null && hasStatus && inFamily && allows(wanted.change, element.dataset.change));
  Object.assign(element.querySelector(".hit"), { textContent: hit, hidden: !hit });
}

function filter() {
  const wanted = Object.fromEntries(new FormData(form));
  const search = searcher(wanted.q);
  showColumns(wanted);
  for (const row of rows) showRow(row, wanted, search(row));
  for (const family of table.tBodies) family.hidden = !family.querySelector("tr[data-case]:not([hidden])");
  const shown = rows.filter((row) => !row.element.hidden).length;
  document.getElementById("shown").value = `${shown} of ${rows.length} cases`;
  document.getElementById("nothing").hidden = shown > 0;
}

function readAddress() {
  for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
    const field = form.querySelector(`[name="${CSS.escape(name)}"]`);
    if (field) field.value = value;
  }
  filter();
}

function onEdit() {
  const chosen = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  filter();
}

form.hidden = false;
form.addEventListener("input", onEdit);
form.addEventListener("submit", (event) => event.preventDefault());
// The fields are cleared only after the event.
form.addEventListener("reset", () => setTimeout(onEdit));
window.addEventListener("hashchange", readAddress);
readAddress();
