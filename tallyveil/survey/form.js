// The page's steps: send what is saved, offer what may be continued, and ask for the rest.

const PATIENCE = 30000; // milliseconds
const REFUSALS = [409, 413, 415, 422];
const NOBODY = { groups: {}, draws: [] };
const PARTS = ["form", "retry", "offers", "another", "receipt", "resend"];

const groupsToAsk = (response) => survey.groups.filter(({ name, labels }) => !labels.includes(response.groups[name]));

// Show a status, and of the page's optional parts only those named. Nothing is left of what a person did before.
function display(status, ...parts) {
  element("form").replaceWith(BLANK_FORM.cloneNode(true));
  for (const details of document.querySelectorAll("details")) details.open = false;
  element("sent").textContent = "";
  element("status").textContent = status;
  for (const id of PARTS) element(id).hidden = !parts.includes(id);
}

// Reports are saved before they are sent, or are not sent at all.
async function withStorage(action) {
  try {
    await action();
  } catch (error) {
    display(words("no_storage"));
    if (!(error instanceof DOMException)) throw error;
  }
}

// The button that was pressed is about to vanish, and would take the keyboard's place with it.
function focusStatus(action) {
  const done = action();
  element("status").focus();
  return done;
}

// A click's handler that moves the page on.
const step = (action) => () => withStorage(() => focusStatus(action));

// For a button that appears under the pointer, and must not take the second half of a double click.
const deliberate = (handler) => (event) => event.detail > 1 || handler();

// The collector's status, or 0 if it gave none in time.
function post(response) {
  return new Promise((resolve) => {
    setTimeout(resolve, PATIENCE, 0);
    fetch(ADDRESS, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(submission(response)),
      credentials: "omit",
      redirect: "error",
    }).then((reply) => resolve(reply.status), () => resolve(0));
  });
}

// Send each response. The result maps the id of each that failed to the name of the text that says so.
async function deliver(responses) {
  const failures = new Map();
  for (const response of responses) {
    const status = await post(response);
    if (status !== 204) {
      const arrived = savedResponses().some(({ id, received }) => id === response.id && received);
      failures.set(response.id, arrived ? "not_resent" : REFUSALS.includes(status) ? "refused" : "not_arrived");
      continue;
    }
    try {
      save({ ...response, received: true });
    } catch {
      // The next visit sends it again, and the collector counts it once.
    }
  }
  return failures;
}

// Ask for whatever the response lacks, then save and send it.
function ask(started, status, ...parts) {
  const questions = questionsFor(started);
  const open = questions.filter(({ name }) => !started.draws.some((draw) => draw.question === name));
  const groups = groupsToAsk(started);
  const finish = () => {
    const chosen = Object.fromEntries(groups.map((group) => [group.name, readGroup(group).value]));
    const id = complete(started, questions, { ...started.groups, ...chosen }, (question) => readAnswer(question).value);
    return focusStatus(() => show({ id, drawnHere: !started.draws.length }));
  };
  if (!open.length && !groups.length) return finish();
  const repeats = open.some(mayHaveAnswered);
  display([status, repeats && words("asked_before")].filter(Boolean).join(" "), "form", ...parts);
  showFields(open, groups, started.draws.length > 0);
  const savedMeanwhile = watchOtherTabs();
  let pressed = false;
  const submit = (asAnother) => {
    const others = savedMeanwhile();
    const completed = others.some(({ person }) => person === started.person);
    if (completed || (others.length && !asAnother)) return holdBack(completed);
    const [wrong] = review((pressed = true));
    if (!wrong) return finish();
    if (wrong === element("limit-box")) wrong.open = true;
    wrong.querySelector("input, select").focus();
    wrong.scrollIntoView({ block: "center" });
  };
  review(pressed);
  element("form").oninput = () => review(pressed);
  element("form").onsubmit = (event) => {
    event.preventDefault();
    withStorage(() => submit(false));
  };
  element("send-anyway").onclick = deliberate(() => withStorage(() => submit(true)));
}

// Another tab has saved a response, perhaps this person's. What was typed stays, and is drawn only if they say that
// they are someone else. A response that the other tab has `completed` is never completed again.
function holdBack(completed) {
  element("send").hidden = true;
  element("overtaken").hidden = false;
  element("someone-else").hidden = completed;
  element("discard").onclick = deliberate(step(show));
  element("not-sent").focus();
  element("overtaken").scrollIntoView({ block: "center" });
}

// A button for each response that may be continued. Only the respondent can tell whether it is theirs.
function offer(responses) {
  const savedMeanwhile = watchOtherTabs();
  element("offers").textContent = "";
  responses.forEach((started, place) => {
    const button = element("offers").appendChild(document.createElement("button"));
    const labels = survey.groups.map(({ name, texts }) => new Map(texts).get(started.groups[name]));
    const about = [started.title, ...labels].filter(Boolean).join(", ");
    button.textContent = words("continue", { number: writeNumber(place + 1) }) + (about && ` (${about})`);
    button.onclick = step(() => (savedMeanwhile().length ? show() : ask(started, words("continued"))));
  });
}

// `own` is { id, drawnHere } of the response that the person at the page has just completed, and they hear of no other.
// They get its receipt only if all of it was drawn here, since anyone can claim a saved one.
async function show(own = null, again = false) {
  const current = savedResponses().filter(isCurrent);
  const theirs = current.filter(({ id }) => !own || id === own.id);
  const wanted = current.filter((response) => !response.received || (again && theirs.includes(response)));
  const ready = wanted.filter((response) => !groupsToAsk(response).length);
  const regrouped = theirs.find((response) => !response.received && groupsToAsk(response).length);
  const earlier = responsesToContinue();
  offer(earlier);
  element("afresh").textContent = words(current.length ? "another_person" : "afresh");
  element("retry").onclick = step(() => show(own));
  element("resend").onclick = step(() => show(own, true));
  if (!current.length) return earlier.length ? display(words("earlier"), "offers", "another") : ask(NOBODY, "");
  if (ready.length) display(words("sending"));
  const failures = await deliver(ready);
  const met = theirs.map(({ id }) => failures.get(id)).filter(Boolean);
  const failure = met.find((name) => name !== "not_resent");
  if (regrouped && !failure) return ask(regrouped, words("regrouped"), "another");
  const status = failure ?? met[0] ?? (own ? "received" : "answered");
  display(words(status), failure ? "retry" : "resend", "offers", "another", own?.drawnHere && "receipt");
  if (own?.drawnHere) element("sent").textContent = JSON.stringify(submission(theirs[0]), null, 2);
}

for (const number of document.querySelectorAll("data")) number.textContent = writeNumber(Number(number.value));
const BLANK_FORM = element("form").cloneNode(true);
element("afresh").onclick = step(() => ask(NOBODY, ""));
// The Back button can restore the page as the last person left it.
addEventListener("pageshow", ({ persisted }) => persisted && withStorage(show));
withStorage(show);
