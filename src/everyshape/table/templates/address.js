"use strict";
// On every page: the address is the view. It holds the reader's setup and filters, and each link takes them along.

const SETUP_FIELDS = ["torch", "exporter", "opset", "runtime"];
const FIELDS = [...SETUP_FIELDS, "q", "family", "status", "view", "all"];
// A longer text is searched, and left out of the address, since servers refuse one of 8 kB.
const LONGEST_QUERY = 2000;
const ROOT = document.body.dataset.root;
const TARGETS = SETUPS.targets.map(([torch, exporter, opset, runtime]) => ({ torch, exporter, opset, runtime }));
const setupForm = document.getElementById("setup");
let view = {};
let draw = () => {};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

const prose = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
const mark = (status) => element("span", { className: `mark ${status}`, ariaHidden: "true" }, SETUPS.marks[status]);
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const describe = ({ torch, exporter, opset, runtime }) => `torch ${torch}, ${exporter}${opset && "@"}${opset}, ${runtime}`;
const fits = (target, wanted) => SETUP_FIELDS.every((name) => !wanted[name] || target[name] === wanted[name]);

// The whole setup that some fields stand for. `target` is its number, or -1 where it never ran.
function settle(wanted) {
  const torch = wanted.torch || SETUPS.usual.torch;
  const runtime = wanted.runtime || SETUPS.usual.runtime;
  const usual = new Map(SETUPS.torches).get(torch);
  const exporters = TARGETS.filter((target) => fits(target, { torch, runtime })).map((target) => target.exporter);
  const exporter = wanted.exporter || (exporters.includes(usual) ? usual : (exporters[0] ?? usual));
  const opsets = TARGETS.filter((target) => fits(target, { torch, exporter, runtime })).map((target) => target.opset);
  const opset = wanted.opset || (SETUPS.opsets.find((each) => opsets.includes(each)) ?? "");
  const setup = { torch, exporter, opset, runtime };
  return { ...setup, usual, opsets, target: TARGETS.findIndex((target) => fits(target, setup)) };
}

// Of the targets with these numbers, the one that is most like a setup.
function nearest(numbers, setup) {
  const weights = { exporter: 8, runtime: 4, torch: 2, opset: 1 };
  const score = (number) => SETUP_FIELDS.reduce((sum, name) => sum + weights[name] * (TARGETS[number][name] === setup[name]), 0);
  return numbers.reduce((best, number) => (best === undefined || score(number) > score(best) ? number : best), undefined);
}

function whyNotRun({ torch, exporter, runtime }) {
  const torches = [...new Set(TARGETS.filter((target) => fits(target, { exporter, runtime })).map((target) => target.torch))];
  if (own(SETUPS.neverRan, runtime)) return `${runtime} could not run: ${SETUPS.neverRan[runtime]}`;
  if (!torches.length) return `${runtime} was never given a graph from ${exporter}.`;
  return torches.includes(torch) ? "" : `With ${exporter} and ${runtime}, there are results for torch ${torches.join(", ")}.`;
}

function query(fields) {
  const kept = FIELDS.filter((name) => fields[name] && fields[name].length <= LONGEST_QUERY);
  const text = String(new URLSearchParams(kept.map((name) => [name, fields[name]])));
  return text && `?${text}`;
}

// A path alone would be read as a host where it starts with two slashes.
const here = (fields) => location.href.replace(/[?#].*/s, "") + query(fields);

function allowed(name) {
  const listed = { torch: SETUPS.torches.map(([torch]) => torch), exporter: Object.keys(SETUPS.exporters), opset: SETUPS.opsets, runtime: Object.keys(SETUPS.runtimes) };
  const options = document.querySelector(`#filters select[name=${name}]`)?.options;
  return listed[name] ?? (options && [...options].map((option) => option.value));
}

function readAddress() {
  // Fields may also follow a #, and then are the whole view.
  const inHash = location.hash.includes("=");
  const remarks = [];
  view = {};
  for (const [name, given] of new URLSearchParams(inHash ? location.hash.slice(1) : location.search)) {
    const values = FIELDS.includes(name) ? allowed(name) : [];
    const value = !values || values.includes(given) ? given : values.find((each) => each.startsWith(`${given}.`));
    if (value !== undefined) view[name] = value;
    else if (name === "change") remarks.push("What is fixed and what regresses is under Upgrades.");
    else if (values.length) remarks.push(`There is no ${name} “${given}” here, only ${values.filter(Boolean).join(", ")}. This view does without it.`);
    else remarks.push(`The address has “${name}”, which means nothing here.`);
  }
  if (inHash) history.replaceState(null, "", here(view));
  if (history.state?.q) view.q = history.state.q;
  Object.assign(document.getElementById("notice"), { textContent: remarks.join(" "), hidden: !remarks.length });
  refresh();
}

// Each change is a step for Back, though a run of keystrokes is only one.
function change(fields) {
  const isTyping = "q" in fields;
  view = { ...view, ...fields };
  const step = isTyping && history.state?.isTyping ? "replaceState" : "pushState";
  history[step]({ isTyping, q: view.q }, "", here(view));
  document.getElementById("notice").hidden = true;
  refresh();
}

function fillSetupForm(setup) {
  const choices = {
    torch: SETUPS.torches.map(([torch]) => [torch, torch]),
    exporter: Object.keys(SETUPS.exporters).map((name) => [name, name === setup.usual ? `${name} (default)` : name]),
    opset: [...new Set([...setup.opsets, setup.opset])].map((opset) => [opset, opset || "none"]),
    runtime: Object.keys(SETUPS.runtimes).map((name) => [name, name]),
  };
  for (const name of SETUP_FIELDS) {
    setupForm[name].replaceChildren(...choices[name].map(([value, label]) => new Option(label, value)));
    setupForm[name].value = setup[name];
  }
  const explained = `${SETUPS.exporters[setup.exporter] ?? setup.exporter}, run by ${SETUPS.runtimes[setup.runtime]}.`;
  document.getElementById("explained").replaceChildren("That is ", ...prose(explained));
}

// A link that has fields of its own keeps those, and gets the setup alone.
function carryView() {
  for (const link of document.querySelectorAll("a[href]")) {
    link.dataset.href ??= link.getAttribute("href");
    const [, page, given, anchor] = link.dataset.href.match(/^([^?#]*)(\?[^#]*)?(#.*)?$/s);
    if (!page.endsWith(".html") || page.includes(":")) continue;
    const carried = given ? Object.fromEntries(SETUP_FIELDS.map((name) => [name, view[name]])) : view;
    link.href = page + query({ ...carried, ...Object.fromEntries(new URLSearchParams(given)) }) + (anchor ?? "");
  }
}

function addCopyButtons() {
  for (const block of document.querySelectorAll(".code:not(:has(button))")) {
    const button = element("button", { type: "button", ariaLive: "polite" }, "Copy");
    button.addEventListener("click", async () => {
      getSelection().selectAllChildren(block.querySelector("code"));
      // Only a secure page may write to the clipboard.
      const isCopied = await navigator.clipboard?.writeText(block.querySelector("code").textContent).then(() => true, () => false);
      button.textContent = isCopied ? "Copied" : "Selected";
      setTimeout(() => (button.textContent = "Copy"), 2000);
    });
    block.prepend(button);
  }
}

function refresh() {
  const setup = settle(view);
  if (setupForm) fillSetupForm(setup);
  draw(setup);
  carryView();
  addCopyButtons();
}

// A page's own script calls this with what draws it.
function start(drawPage) {
  draw = drawPage;
  for (const form of document.forms) {
    form.hidden = false;
    form.addEventListener("submit", (event) => event.preventDefault());
  }
  setupForm?.addEventListener("input", ({ target }) => change({ opset: "", [target.name]: target.value }));
  addEventListener("popstate", readAddress);
  readAddress();
}
