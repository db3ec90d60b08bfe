"use strict";
// From what was typed to groups of hits, the most fitting group first. A hit is a case, and the findings that matched.

const CASES = KNOWN.cases.map(([id, slug, summary, rows]) => {
  const answers = new Map();
  for (const [status, level, rest, fix, finding, targets] of rows) {
    const [words, answer] = [KNOWN.texts, { finding }];
    Object.assign(answer, { status: words[status], level: words[level], rest: words[rest], fix: words[fix] });
    for (const target of targets) answers.set(target, answer);
  }
  const family = id.includes("/") && !id.includes(":") ? id.split("/")[0] : "other";
  const about = KNOWN.texts[summary];
  return { id, key: nameKey(id), family, page: `cases/${slug}.html`, summary: about, answers, words: `${id} ${about}`.toLowerCase() };
});
const BY_ID = new Map(CASES.map((each) => [each.id, each]));
const [SHORTEST_PART, LONGEST_NAME] = [3, 200];

const hit = ([number, ...findings]) => ({ of: CASES[number], findings });

function byName(text) {
  const typed = nameKey(text);
  // `BatchNorm2d` is `batch_norm`, and `BertForMaskedLM` is `bert`.
  const forms = [typed, typed.replace(/[123]d$/, ""), nameKey(text.replace(/(?<=\w)(For[A-Z]\w*|Model|Config)$/, ""))];
  const key = forms.find((each) => own(KNOWN.about, each)) ?? typed;
  const alike = key.length < SHORTEST_PART ? [] : Object.keys(KNOWN.about).filter((each) => each.includes(key));
  return {
    about: (own(KNOWN.about, key) ?? []).map(hit),
    alike: alike.flatMap((each) => KNOWN.about[each]).map(hit),
    calling: [...new Set([typed, key])].flatMap((each) => own(KNOWN.calling, each) ?? []).map((number) => hit([number])),
  };
}

function byWords(text) {
  const words = text.toLowerCase().match(/\w+/g) ?? [text];
  const starts = words.map((word) => new RegExp(`(?<![a-z])${word.replace(/\W/g, "\\$&")}`));
  return CASES.filter((each) => starts.every((start) => start.test(each.words))).map((of) => ({ of, findings: [] }));
}

function search(typed) {
  const text = typed.trim();
  if (!text) return { groups: [{ hits: CASES.map((of) => ({ of, findings: [] })) }] };
  const error = understand(text);
  if (error) return { error, groups: [{ title: "Recorded cases", hits: error.instances.map(hit), isRanked: true }] };
  if (text.length > LONGEST_NAME) return { groups: [] };
  const { about, alike, calling } = byName(text);
  const seen = new Set();
  const fresh = (hits) => hits.filter(({ of }) => !seen.has(of) && seen.add(of));
  return {
    groups: [
      { title: `About ${text}`, hits: fresh(BY_ID.has(text) ? [{ of: BY_ID.get(text), findings: [] }, ...about] : about) },
      { title: "With a similar name, or those words", hits: fresh([...alike, ...byWords(text)]) },
      { title: "They call it, and any fault may lie elsewhere", hits: fresh(calling) },
    ],
  };
}
