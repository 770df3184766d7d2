"use strict";

const TOTAL = 2 ** 32;
const survey = JSON.parse(document.getElementById("settings").textContent);
const element = (id) => document.getElementById(id);
const SUBMISSION = `tallyveil/${survey.fingerprint}/submission`;
const QUESTION = `tallyveil/${survey.fingerprint}/question`;

// The report [s, b] for a value, or for "no answer" if it is null. Each row of the question's table adds to
// TOTAL, and no column's entries differ by more than a factor of e^epsilon.
function perturb(question, value) {
  const [drawing, rounding] = crypto.getRandomValues(new Uint32Array(2));
  let row = question.noAnswer;
  if (value !== null) {
    const { low, high, answers } = question;
    const position = ((Math.min(Math.max(value, low), high) - low) / (high - low)) * (answers.length - 1);
    row = answers[Math.floor(position) + (rounding < (position % 1) * TOTAL ? 1 : 0)];
  }
  let runningTotal = 0;
  return question.reports[row.findIndex((weight) => drawing < (runningTotal += weight))];
}

function reportId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

// The numbers of the questions to ask. A question drawn at random is kept, so a reload cannot choose another.
function askedQuestions() {
  const names = survey.questions.map((question) => question.name);
  if (!survey.askOne) return names.map((_, number) => number);
  if (!names.includes(localStorage.getItem(QUESTION))) {
    localStorage.setItem(QUESTION, names[crypto.getRandomValues(new Uint32Array(1))[0] % names.length]);
  }
  return [names.indexOf(localStorage.getItem(QUESTION))];
}

function overLimit() {
  const limit = element("limit");
  return limit !== null && limit.valueAsNumber < survey.totalEpsilon;
}

function declines(number) {
  return overLimit() || Boolean(element(`question-${number}`).querySelector(".decline:checked"));
}

function answer(number) {
  if (declines(number)) return null;
  const input = element(`question-${number}`).querySelector(".answer[type=number], .answer:checked");
  return Number(input.value);
}

function showChoices(asked) {
  if (element("over-limit")) element("over-limit").hidden = !overLimit();
  survey.questions.forEach((_, number) => {
    const box = element(`question-${number}`);
    box.hidden = !asked.includes(number);
    box.disabled = box.hidden || overLimit();
    for (const input of box.querySelectorAll(".answer")) input.disabled = declines(number);
  });
}

function submission(asked) {
  const label = (group, number) => group.labels[element(`group-${number}`).value];
  return JSON.stringify({
    format_version: survey.formatVersion,
    fingerprint: survey.fingerprint,
    groups: Object.fromEntries(survey.groups.map((group, number) => [group.name, label(group, number)])),
    reports: asked.map((number) => {
      const [s, b] = perturb(survey.questions[number], answer(number));
      return { question: survey.questions[number].name, s, b, report_id: reportId() };
    }),
  });
}

function say(text) {
  element("status").textContent = text;
  element("status").hidden = false;
}

async function send(body) {
  element("form").reset();
  element("form").hidden = element("retry").hidden = true;
  element("sent").textContent = JSON.stringify(JSON.parse(body), null, 2);
  element("receipt").hidden = false;
  say("Sending your report.");
  const response = await fetch(survey.endpoint, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body,
    credentials: "omit",
    redirect: "error",
    signal: AbortSignal.timeout(30000),
  }).catch(() => null);
  if (response?.status === 204) {
    say("Thank you. Your report was received, and is counted once however often you open this page.");
    return;
  }
  say(
    [409, 413, 415, 422].includes(response?.status)
      ? "The survey did not accept your report, perhaps because it has changed. Please tell whoever runs it."
      : "Your report has not arrived. It is kept in this browser, and sending it again costs no privacy.",
  );
  element("retry").hidden = false;
}

// A second draw would cost epsilon again, so the report is saved before it is sent, or is not sent at all.
function withStorage(action) {
  try {
    action();
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
    element("form").hidden = true;
    say(
      "Nothing was sent. This page must save your random report in the browser, so that a reload cannot " +
        "cost you privacy twice. Allow this site to store data, then reload.",
    );
  }
}

function start() {
  element("retry").addEventListener("click", () => withStorage(resume));
  if (resume()) return;
  const asked = askedQuestions();
  showChoices(asked);
  element("form").hidden = false;
  element("form").addEventListener("input", () => showChoices(asked));
  element("form").addEventListener("submit", (event) => {
    event.preventDefault();
    withStorage(() => {
      if (resume()) return; // another tab has answered
      localStorage.setItem(SUBMISSION, submission(asked));
      resume();
    });
  });
}

// Send the saved report, if there is one.
function resume() {
  const saved = localStorage.getItem(SUBMISSION);
  if (saved !== null) send(saved);
  return saved !== null;
}

withStorage(start);
