// What the browser keeps. A second draw would cost epsilon again, so no saved draw is ever changed or removed.
//
// A response is one person's draws for one version of one survey, and never holds an answer:
//   { id, person, order, fingerprint, title, address, groups, received,
//     draws: [{ question, design, wording, s, b, report_id }] }

const RESPONSE = "tallyveil/response/";
const BARE_SUBMISSION = /^tallyveil\/f[0-9a-f]{11}\/submission$/;
// A link to a folder often lacks its last slash, so any path but an HTML file's is taken for a folder's.
const PAGE = new URL(location.href);
if (!/(\/|\.html?)$/i.test(PAGE.pathname)) PAGE.pathname += "/";
const ADDRESS = new URL(survey.endpoint, PAGE).href;

// Every survey's responses on this site, oldest first.
function savedResponses() {
  const read = (wanted) => Object.keys(localStorage).filter(wanted).map((key) => JSON.parse(localStorage.getItem(key)));
  const responses = read((key) => key.startsWith(RESPONSE)).sort((a, b) => a.order - b.order);
  // Pages of Tallyveil 0.1 saved the bare submission, which tells neither its survey nor its wording.
  const bare = read((key) => BARE_SUBMISSION.test(key))
    .map(({ fingerprint, groups, reports }) => ({ person: reports[0].report_id, fingerprint, groups, draws: reports }))
    .filter(({ person }) => !responses.some((response) => response.person === person));
  return [...bare, ...responses];
}

function save(response) {
  localStorage.setItem(RESPONSE + response.id, JSON.stringify(response));
}

// Only a response that was made for this survey and this collector is sent without asking.
function isCurrent(response) {
  return response.address === ADDRESS && survey.fingerprints.includes(response.fingerprint);
}

// Whether the response may be to this survey, before it was changed, retitled or moved.
function isRelated(response) {
  const known = [survey.fingerprint, survey.design, ...survey.sameAs].includes(response.fingerprint);
  return known || response.address === ADDRESS || response.title === survey.title;
}

// A function that gives the related responses which have been saved since this call.
function watchOtherTabs() {
  const stamp = ({ person, id, groups }) => JSON.stringify([person, id, groups]);
  const seen = savedResponses().map(stamp);
  return () => savedResponses().filter((response) => isRelated(response) && !seen.includes(stamp(response)));
}

// The response's draw for the question as it is asked now, if it has one.
function drawFor(question, response) {
  const draw = response.draws.find((each) => each.question === question.name);
  if (!draw) return undefined;
  if (!response.address) return response.fingerprint === survey.design ? draw : undefined;
  const sameWording = draw.wording === question.wording || survey.sameAs.includes(response.fingerprint);
  return draw.design === question.design && sameWording ? draw : undefined;
}

// A draw for this survey that fits no question any longer may be for this one, under its former name.
function mayHaveAnswered(question) {
  const lapsed = (draw, saved) => isRelated(saved) && !survey.questions.some((q) => drawFor(q, saved) === draw);
  return savedResponses().some((each) => each.draws.some((d) => d.question === question.name || lapsed(d, each)));
}

// The start of a response, for each person who has draws that fit this survey but has not yet responded to it.
function responsesToContinue() {
  const saved = savedResponses().reverse();
  const answered = saved.filter(isCurrent).map((response) => response.person);
  const people = new Set(saved.filter(isRelated).map((response) => response.person).reverse());
  return [...people]
    .filter((person) => !answered.includes(person))
    .map((person) => {
      const own = saved.filter((response) => response.person === person);
      const draws = survey.questions.map((question) => own.map((each) => drawFor(question, each)).find(Boolean));
      return { person, title: own[0].title, groups: own[0].groups, draws: draws.filter(Boolean) };
    })
    .filter((started) => started.draws.length);
}

// The questions that a response must cover. One drawn at random is kept, so a reload cannot choose another.
function questionsFor(started) {
  if (!survey.askOne) return survey.questions;
  const earlier = savedResponses().filter(isCurrent).length;
  const key = `tallyveil/${survey.design}/question${earlier ? `/${earlier}` : ""}`;
  const named = (name) => survey.questions.find((question) => question.name === name);
  if (!named(localStorage.getItem(key))) localStorage.setItem(key, randomQuestion().name);
  const drawn = localStorage.getItem(key);
  const held = started.draws.map((draw) => draw.question);
  return [named(held.length && !held.includes(drawn) ? held[0] : drawn)];
}

// Save the whole response, and return its id. `answerTo` is called only for a question that has no draw yet.
function complete(started, questions, groups, answerTo) {
  const draws = questions.map((question) => {
    const { name, design, wording } = question;
    const held = started.draws.find((draw) => draw.question === name);
    const [s, b] = held ? [held.s, held.b] : perturb(question, answerTo(question));
    return { question: name, design, wording, s, b, report_id: held ? held.report_id : randomId() };
  });
  const { id = randomId(), person = id, order = savedResponses().length } = started;
  const { fingerprint, title } = survey;
  save({ id, person, order, fingerprint, title, address: ADDRESS, groups, draws, received: false });
  return id;
}

// All that leaves the page.
function submission(response) {
  return {
    format_version: survey.formatVersion,
    fingerprint: survey.fingerprint,
    groups: Object.fromEntries(survey.groups.map(({ name }) => [name, response.groups[name]])),
    reports: response.draws.map(({ question, s, b, report_id }) => ({ question, s, b, report_id })),
  };
}
