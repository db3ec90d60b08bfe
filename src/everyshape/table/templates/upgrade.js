"use strict";
// Each pair of versions has a page of its own.

const versions = document.getElementById("versions");
const pairs = JSON.parse(versions.dataset.pairs);

versions.addEventListener("input", ({ target }) => {
  const side = Number(target.name === "new");
  // Where the other side is the same version, or one of another program, it gives way.
  const [, , page] =
    pairs.find(([from, to]) => from === versions.old.value && to === versions.new.value) ??
    pairs.findLast((pair) => pair[side] === target.value);
  // The anchor gives the same field the focus on the next page.
  location.href = `${ROOT}${page}${query(view)}#${target.id}`;
});
// Back would else show the choice that led away from this page.
addEventListener("pageshow", () => versions.reset());

// The versions were compared on a few targets only, and the summary says nothing of a reader's other one.
function sayWhatDidNotRun() {
  const summary = document.getElementById("summary");
  const compared = summary.dataset.targets.split(" ").filter(Boolean).map((number) => TARGETS[number]);
  const withoutVersion = (runtime) => (summary.dataset.part === "runtime" ? runtime?.replace(/@.*/, "") : runtime);
  const wanted = { ...view, [summary.dataset.part === "torch" ? "torch" : "opset"]: "", runtime: withoutVersion(view.runtime) };
  const didRun = compared.some((target) => fits({ ...target, runtime: withoutVersion(target.runtime) }, wanted));
  const yours = SETUP_FIELDS.filter((name) => wanted[name]).map((name) => `${name} ${wanted[name]}`).join(", ");
  const notice = Object.assign(document.getElementById("not-run"), { hidden: didRun || !compared.length });
  notice.replaceChildren(element("b", {}, "Not run: "), `these versions were never compared with ${yours}. What follows is of other setups.`);
}

start(() => {
  const mine = pairs.find(([from, to]) => from === view.torch && to === versions.new.value);
  if (mine && !ROOT) location.replace(mine[2] + query(view));
  sayWhatDidNotRun();
  if (location.hash) versions.elements[location.hash.slice(1)]?.focus();
});
