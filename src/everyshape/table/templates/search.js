"use strict";
// From what was typed to groups of hits, the most fitting group first. A hit of an error has the targets that raised it.

const worded = ([status, level, rest, fix, finding]) => {
  const words = KNOWN.texts;
  return { status: words[status], level: words[level], rest: words[rest], fix: words[fix], finding };
};
const entry = (id, summary, more) => ({ id, key: nameKey(id), summary: KNOWN.texts[summary], words: `${id} ${KNOWN.texts[summary]}`.toLowerCase(), ...more });
const CASES = [
  ...KNOWN.cases.map(([id, slug, summary, rows]) => {
    const answers = new Map(rows.flatMap((row) => KNOWN.targetSets[row[5]].map((target) => [target, worded(row)])));
    const family = id.includes("/") && !id.includes(":") ? id.split("/")[0] : "other";
    return entry(id, summary, { family, page: `cases/${slug}.html`, answers });
  }),
  // A model of the zoo ran on its package's own setup, whatever the reader's is.
  ...KNOWN.zoo.map(([id, anchor, summary, answer, where]) => entry(id, summary, { family: "zoo", page: `zoo.html#${anchor}`, answers: new Map(), fixed: { ...worded(answer), where } })),
];
const BY_ID = new Map(CASES.map((each) => [each.id, each]));
const [SHORTEST_PART, LONGEST_NAME] = [3, 200];

const hit = (number) => ({ of: CASES[number] });
const under = (index, key) => (own(index, key) ?? []).map(hit);
const isKnown = (key) => own(KNOWN.named, key) || own(KNOWN.about, key);

function byName(text) {
  const typed = nameKey(text);
  // `BatchNorm2d` is `batch_norm`, and `BertForMaskedLM` is `bert`.
  const forms = [typed, typed.replace(/[123]d$/, ""), nameKey(text.replace(/(?<=\w)(For[A-Z]\w*|Model|Config)$/, ""))];
  const key = forms.find(isKnown) ?? typed;
  // A checkpoint's name mostly starts with its architecture's, as `org/Llama-3.1-8B` does.
  const parts = text.split("/").pop().split(/[-_ .]/);
  const start = parts.map((_, length) => nameKey(parts.slice(0, parts.length - length).join(""))).find(isKnown);
  const longer = key.length < SHORTEST_PART ? [] : Object.keys({ ...KNOWN.named, ...KNOWN.about }).filter((each) => each.includes(key));
  return {
    about: [...under(KNOWN.named, key).map((each) => ({ ...each, isNamed: true })), ...under(KNOWN.about, key)],
    alike: [start, ...longer].flatMap((each) => [...under(KNOWN.named, each), ...under(KNOWN.about, each)]),
    calling: [...new Set([typed, key])].flatMap((each) => under(KNOWN.calling, each)),
  };
}

function byWords(text) {
  const words = text.toLowerCase().match(/\w+/g) ?? [text];
  const starts = words.map((word) => new RegExp(`(?<![a-z])${word.replace(/\W/g, "\\$&")}`));
  return CASES.filter((each) => starts.every((start) => start.test(each.words))).map((of) => ({ of }));
}

// What is only `similar` gets no answer beside it, since that would be read as the answer for what was typed.
function search(typed) {
  const text = typed.trim();
  if (!text) return { groups: [{ hits: CASES.map((of) => ({ of })) }], similar: [] };
  const error = understand(text);
  if (error) {
    const hits = error.instances.map(([number, targets]) => ({ of: CASES[number], raisedOn: KNOWN.targetSets[targets] }));
    return { error, groups: [{ title: "Recorded cases", hits, isRanked: true }], similar: [] };
  }
  if (text.length > LONGEST_NAME) return { groups: [], similar: [] };
  const { about, alike, calling } = byName(text);
  const seen = new Set();
  const fresh = (hits) => hits.filter(({ of }) => !seen.has(of) && seen.add(of));
  return {
    groups: [
      { title: `About ${text}`, hits: fresh(BY_ID.has(text) ? [{ of: BY_ID.get(text), isNamed: true }, ...about] : about) },
      { title: "They call it, and any fault may lie elsewhere", hits: fresh(calling) },
    ],
    similar: fresh([...alike, ...byWords(text)]),
  };
}
