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
  location.href = ROOT + page + query(view);
});
// Back would else show the choice that led away from this page.
addEventListener("pageshow", () => versions.reset());
start(() => {
  const mine = pairs.find(([from, to]) => from === view.torch && to === versions.new.value);
  if (mine && !ROOT) location.replace(mine[2] + query(view));
});
