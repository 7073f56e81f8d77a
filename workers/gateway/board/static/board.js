// Keeps the page fresh, says when it is not, and sends answers without leaving it. The forms work without this too.

const EVERY_MS = 10_000;
const PATIENCE_MS = 25_000;
const SLOW_MS = 5_000;
const SETTLE_MS = 1_000;

const main = document.querySelector("main");
const stale = document.getElementById("stale");
const done = document.getElementById("done");
let freshAt = Date.now();
let settledAt = 0;
let latest = 0;
let timer;

// Changes `old` in place to look like `fresh`, so that focus, typing and opened lists all stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("form.answer")) {
    old.elements.csrf.value = fresh.elements.csrf.value;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const wanted = new Set([...fresh.children].map((child) => child.id));
  const known = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) known.set(child.id, child);
    else if (!keepUntilDismissed(child)) child.remove();
  }
  const unnamed = [...old.childNodes].filter((child) => !child.id);
  let previous = null;
  for (const child of [...fresh.childNodes]) {
    const match = child.id ? known.get(child.id) : unnamed[0]?.nodeName === child.nodeName && unnamed.shift();
    if (match) morph(match, child);
    const node = match || child;
    // Moving an element takes its focus, so one with an id that is merely further down stays there.
    const further = child.id && (!previous || previous.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!match || !(further || node.previousSibling === previous)) previous ? previous.after(node) : old.prepend(node);
    previous = node;
  }
  for (const child of unnamed) child.remove();
}

// A question that someone had begun to answer stays, and says how it was answered.
function keepUntilDismissed(card) {
  const form = card.matches(".question") && card.querySelector("form.answer");
  if (!form || !(form.elements.note.value || form.dataset.tried || card.matches(".gone"))) return false;
  if (!card.matches(".gone")) close(card, form);
  return true;
}

async function close(card, form) {
  const output = form.querySelector("output");
  const dismiss = Object.assign(document.createElement("button"), { type: "button", textContent: "Dismiss" });
  dismiss.addEventListener("click", () => card.remove());
  card.classList.add("gone");
  form.append(dismiss);
  try {
    const reply = await fetch(card.dataset.answer, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!reply.ok) throw new Error(reply.statusText);
    const said = await reply.json();
    const note = form.elements.note.value.trim();
    output.value = said ? `${said.approved ? "Approved" : "Rejected"} by ${said.by}${said.note ? `: ${said.note}` : "."}` : "Nobody answered it.";
    if (note && note !== said?.note) output.value += " (Your note was not recorded.)";
  } catch {
    output.value = "How it was answered could not be read. Look at the run.";
  }
}

// With no sign-in, each answer needs a name.
function recallName() {
  for (const field of document.querySelectorAll("[name=by]:not(:focus)")) field.value ||= localStorage.by ?? "";
}

function markStale(cause) {
  if (main.dataset.refresh !== "yes") return;
  const when = new Date(freshAt).toISOString().slice(0, 19).replace("T", " ");
  stale.textContent = `${cause} This page is out of date: it shows ${when} UTC.`;
  stale.hidden = false;
  document.title = "Out of date · fleetmend";
}

// Where each Approve button is on the page.
function places() {
  const top = (form) => Math.round(form.getBoundingClientRect().top + scrollY);
  return new Map([...document.querySelectorAll("form.answer")].map((form) => [form, top(form)]));
}

function show(page) {
  const before = places();
  morph(document.getElementById("top"), page.getElementById("top"));
  morph(main, page.querySelector("main"));
  recallName();
  document.title = page.title;
  stale.hidden = true;
  freshAt = Date.now();
  // A click that was aimed at one machine's button must not land on another's.
  if ([...places()].some(([form, top]) => before.get(form) !== top)) settledAt = Date.now() + SETTLE_MS;
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  // As after the laptop slept.
  if (stale.hidden && !document.hidden && Date.now() - freshAt > 3 * EVERY_MS) markStale("Catching up.");
  let page, cause;
  const slow = setTimeout(() => turn === latest && stale.hidden && markStale("The gateway is slow to answer."), SLOW_MS);
  try {
    // With no redirects, since a proxy's would lead to its own sign-in page.
    const options = { headers: { Accept: "text/html" }, redirect: "error", signal: AbortSignal.timeout(PATIENCE_MS) };
    const reply = await fetch(location.href, options);
    page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.status === 401) cause = "You are signed out. Load the page again, or sign in from another tab to keep a note.";
    else if (!reply.ok || !page.querySelector("main[data-refresh]")) {
      cause = `${page.querySelector("#refused h1")?.textContent ?? `The gateway answers ${reply.status}`}.`;
    }
  } catch {
    cause = "The gateway does not answer.";
  }
  clearTimeout(slow);
  if (turn !== latest) return;
  // A tab that nobody looks at still keeps the count in its title, at less cost to Temporal.
  timer = setTimeout(refresh, document.hidden ? 6 * EVERY_MS : EVERY_MS);
  if (cause) markStale(cause);
  else show(page);
}

async function answer(form, button) {
  const output = form.querySelector("output");
  const buttons = form.querySelector("fieldset");
  const card = form.closest(".question");
  if (Date.now() < settledAt) {
    output.value = "The page moved just now. Check the machine, and press again.";
    return;
  }
  const body = new URLSearchParams(new FormData(form, button));
  form.dataset.tried = "yes";
  buttons.disabled = true;
  output.value = "Sending…";
  try {
    const reply = await fetch(form.action, { method: "POST", body, signal: AbortSignal.timeout(PATIENCE_MS) });
    const said = await reply.json();
    if (reply.ok) {
      form.elements.note.value = "";
      delete form.dataset.tried;
      output.value = "";
      done.textContent = `${said.approved ? "Approved" : "Rejected"} for ${card.dataset.name}, as ${said.by}.`;
      done.hidden = false;
      setTimeout(() => (done.hidden = true), EVERY_MS);
      // Temporal's lists lag by a second.
      setTimeout(refresh, 1500);
      return;
    }
    output.value = said.message;
  } catch {
    output.value = "No reply came, so the answer may or may not have arrived. Look at the run.";
  }
  buttons.disabled = false;
}

recallName();
document.addEventListener("submit", ({ target }) => {
  if (target.elements.by?.value) localStorage.by = target.elements.by.value;
  recallName();
});

if (main.dataset.refresh !== "no") {
  timer = setTimeout(refresh, EVERY_MS);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  document.addEventListener("submit", (event) => {
    if (!event.target.matches("form.answer")) return;
    event.preventDefault();
    answer(event.target, event.submitter);
  });
}
