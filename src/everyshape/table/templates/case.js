"use strict";
// A case's page: of all its answers, show the one for the reader's setup.

const answers = [...document.querySelectorAll(".answer[data-targets]")].map((section) => ({
  section,
  targets: section.dataset.targets.trim().split(" ").map(Number),
}));

function notRun(setup) {
  const ran = answers.filter(({ section }) => !section.classList.contains("skip"));
  const target = nearest(ran.flatMap(({ targets }) => targets), setup);
  const page = location.pathname.split("/").pop();
  return [
    element("p", { className: "note" }, `On ${describe(setup)}`),
    element("p", {}, mark("skip"), " ", element("b", {}, "Not run"), `. ${whyNotRun(setup)}`),
    ran.length && element("p", {}, "The nearest that ran: ", element("a", { href: page + query(TARGETS[target]) }, describe(TARGETS[target])), "."),
  ].filter(Boolean);
}

function drawCase(setup) {
  const mine = answers.find(({ targets }) => targets.includes(setup.target));
  for (const { section } of answers) section.hidden = section !== mine?.section;
  mine?.section.querySelector(".where").replaceChildren(`On ${describe(setup)}`);
  Object.assign(document.getElementById("not-run"), { hidden: Boolean(mine) }).replaceChildren(...(mine ? [] : notRun(setup)));
  for (const cell of document.querySelectorAll("td[data-target]")) cell.classList.toggle("mine", cell.dataset.target === String(setup.target));
  for (const section of document.querySelectorAll("[data-only]")) section.hidden = section.dataset.only !== String(setup.target);
  const picture = document.querySelector(`#finding-${mine?.section.dataset.finding} .picture`);
  document.getElementById("picture").replaceChildren(...(picture ? [picture.cloneNode(true)] : []));
  for (const id of [`finding-${mine?.section.dataset.finding}`, location.hash.slice(1)]) {
    if (id.startsWith("finding-")) document.getElementById(id)?.setAttribute("open", "");
  }
}

start(drawCase);
