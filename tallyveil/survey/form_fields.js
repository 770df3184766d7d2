// The form's fields: what each holds, and what the page says that it has understood.

const element = (id) => document.getElementById(id);
const questionBox = (question) => element(`question-${survey.questions.indexOf(question)}`);
const groupBox = (group) => element(`grouping-${survey.groups.indexOf(group)}`);

function words(name, values = {}) {
  return survey.texts[name].replace(/\{(\w+)\}/g, (_, key) => values[key]);
}

// Show only these questions and groups. `continued` is whether a saved report will be sent with them.
function showFields(questions, groups, continued) {
  for (const question of survey.questions) questionBox(question).hidden = !questions.includes(question);
  for (const group of survey.groups) groupBox(group).hidden = !groups.includes(group);
  if (!element("limit-box")) return;
  element("limit-box").hidden = !questions.length;
  element("limit").toggleAttribute("data-continued", continued);
  const epsilon = writeNumber(survey.totalEpsilon);
  if (continued) element("limit-note").textContent = words("limit_note_continued", { epsilon });
}

// Each reader gives { value, note, problem }. A problem stops the form from being sent.
function readNumberField(text, rules, unit = "") {
  const [value, larger] = readNumber(text, rules);
  if (value === undefined) return { problem: words("not_a_number", { example: writeNumber(12.5) }) };
  if (larger !== undefined) {
    return { problem: words("ambiguous", { smaller: writeUnambiguously(value), larger: writeNumber(larger) }) };
  }
  return { value, note: words("understood", { value: `${writeNumber(value)} ${unit}`.trim() }) };
}

// A limit that is read too high gives answers away, so here no mark is trusted to part thousands.
function readLimit() {
  const text = element("limit")?.value.trim();
  if (!text) return { value: Infinity };
  const found = readNumberField(text, { plausible: () => true, trustThousands: false });
  if (found.value < 0) return { problem: words("negative_limit") };
  // A saved report cannot become "no answer" without a second draw, so only sending nothing honours the limit.
  const blocked = found.value < survey.totalEpsilon && element("limit").hasAttribute("data-continued");
  return blocked ? { problem: words("over_limit_continued") } : found;
}

const overLimit = () => readLimit().value < survey.totalEpsilon;
const declines = (question) => overLimit() || Boolean(questionBox(question).querySelector(".decline:checked"));

function readAnswer(question) {
  if (declines(question)) return { value: null };
  const input = questionBox(question).querySelector(".answer[type=text], .answer:checked");
  if (!input?.value.trim()) return { problem: words("unanswered"), blank: true };
  if (input.type === "radio") return { value: Number(input.value) };
  const { low, high, clip, unit } = question;
  const within = (value) => low <= value && value <= high;
  const rules = { plausible: (value) => clip || within(value), trustThousands: true };
  const found = readNumberField(input.value, rules, unit);
  if (found.problem || within(found.value)) return found;
  const numbers = { value: writeNumber(found.value), low: writeNumber(low), high: writeNumber(high) };
  return { note: found.note, problem: words(clip ? "out_of_range_clip" : "out_of_range", numbers) };
}

function readGroup(group) {
  const value = group.labels[groupBox(group).querySelector("select").value];
  return value === undefined ? { problem: words("unanswered"), blank: true } : { value };
}

// Say under each field what was understood, and return the boxes that have a problem. Until Send is pressed, a
// blank is not pointed out, nor is the 7 on the way to 72.
function review(pressed) {
  const shown = (box) => box && !box.hidden;
  const questions = survey.questions.filter((question) => shown(questionBox(question)));
  for (const question of questions) {
    questionBox(question).disabled = overLimit();
    for (const input of questionBox(question).querySelectorAll(".answer")) input.disabled = declines(question);
  }
  element("over-limit").textContent = overLimit() ? words("over_limit") : "";
  const fields = [
    ...questions.map((question) => [questionBox(question), readAnswer(question)]),
    ...survey.groups.map((group) => [groupBox(group), readGroup(group)]),
    [element("limit-box"), readLimit()],
  ].filter(([box]) => shown(box));
  for (const [box, { note, problem, blank }] of fields) {
    const wrong = Boolean(pressed && problem);
    const reading = box.querySelector(".reading");
    const text = (wrong ? problem : note ?? (blank ? "" : problem)) ?? "";
    if (reading.textContent !== text) reading.textContent = text; // or a screen reader repeats it at every key
    reading.classList.toggle("problem", wrong);
    box.querySelector("[type=text], select")?.setAttribute("aria-invalid", wrong);
  }
  return fields.filter(([, found]) => found.problem).map(([box]) => box);
}
