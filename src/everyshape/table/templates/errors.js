"use strict";
// Applies the rules of table/known_errors.py as `KnownErrors.understand` does. A test holds the two to each other.

const lowerAscii = (text) => text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
const nameKey = (name) => name.trim().toLowerCase().replace(new RegExp(KNOWN.patterns.aroundName, "g"), "").replace(/[^a-z0-9]/g, "");
const rulesOf = (field) => KNOWN.kinds.flatMap((kind) => kind[field].map((pattern) => ({ kind, pattern: new RegExp(pattern, "d") })));
const [ERRORS, WARNINGS] = ["patterns", "warnings"].map(rulesOf);

function understand(pasted) {
  const text = pasted.replace(new RegExp(KNOWN.patterns.noise, "g"), " ").replace(new RegExp(KNOWN.patterns.quote, "g"), "'").trim();
  const lower = lowerAscii(text);
  const rules = new RegExp(KNOWN.patterns.hasAnError).test(lower) ? ERRORS : [...ERRORS, ...WARNINGS];
  for (const { kind, pattern } of rules) {
    const found = pattern.exec(lower);
    if (!found) continue;
    const operator = found[1] ? text.slice(...found.indices[1]) : "";
    const isCued = ([number]) => (own(KNOWN.cues, KNOWN.cases[number][0]) ?? []).some((cue) => lower.includes(cue));
    const instances = own(own(KNOWN.instances, kind.name) ?? {}, nameKey(operator)) ?? [];
    return {
      kind,
      operator,
      meaning: kind.means.replace("{}", operator ? `\`${operator}\`` : "an operator"),
      causes: kind.causes.filter((cause) => new RegExp(cause.when ?? "").test(lower)),
      instances: [...instances].sort((a, b) => isCued(b) - isCued(a)),
    };
  }
  return null;
}
