// Potato shows only what can be edited. This adds the rest of the conversation, and a bar to find one's way by.

const overview = await (await fetch("/media/overview.json", { cache: "no-cache" })).json();
const sessionId = trace.id.replaceAll("<\u2060", "<"); // Without the word joiners of config.py.
const grounds = overview.find(({ id }) => id === sessionId);

function block(label, text, open = true) {
  return element("details", { className: "rwx-context", open }, element("summary", {}, label), text);
}

function said(messages = []) {
  return messages.map(({ role, content }) => block(role, content, role === "user"));
}

function cardOf(index) {
  return steps.querySelector(`[data-step-index="${index}"]`);
}

function addContext() {
  if (grounds.outcome.length) steps.prepend(block("how the outcome was judged", grounds.outcome.join("\n")));
  trace.steps.forEach((step, index) => {
    const card = cardOf(index);
    if (step.tools) card.before(block("tools", JSON.stringify(step.tools, null, 2), false));
    card.before(...said(step.before));
    if (step.flag) {
      const flag = block("flagged", [step.flag, ...(grounds.flags[index] ?? [])].join("\n"));
      flag.classList.add("rwx-flag");
      card.firstElementChild.after(flag);
    }
    if (!card.querySelector('textarea[data-field="action"]')) card.append(block("action", step.action));
    card.append(...[step.observation ?? []].flat().map((text) => block("what came back", text)));
    card.after(...said(step.after));
  });
  if (trace.final_answer && !steps.querySelector("[data-final]")) {
    steps.append(block("final answer", trace.final_answer));
  }
}

function flagLinks() {
  const links = [];
  trace.steps.forEach((step, index) => {
    if (!step.flag) return;
    const onclick = () => cardOf(index).scrollIntoView({ behavior: "instant" });
    links.push(element("button", { type: "button", onclick }, `step ${index + 1}`));
  });
  return element("span", { className: "rwx-flags" }, links.length ? "Flagged:" : "No step is flagged", ...links);
}

// `collect` names a session by its id, so one can be opened by that.
function sessionFinder() {
  const label = "Open a session by its id";
  const input = element("input", { type: "search", placeholder: label, ariaLabel: label, required: true });
  input.addEventListener("input", () => input.setCustomValidity(""));
  const onsubmit = (event) => {
    event.preventDefault();
    const position = overview.findIndex(({ id }) => id === input.value.trim());
    if (position >= 0) return navigateToInstance(position);
    input.setCustomValidity("No session in this project has that id.");
    input.reportValidity();
  };
  return element("form", { onsubmit }, input);
}

const bar = element("div", { className: "rwx-bar" }, sessionFinder());
document.querySelector("#task_layout").before(bar);
if (grounds) {
  bar.prepend(element("b", { className: "rwx-id" }, sessionId), flagLinks());
  afterEachBuild(addContext);
} else {
  document.body.classList.add("rwx-last-page");
}

// Potato counts the last page as a session.
const progress = document.querySelector("#progress-counter");
progress.textContent = `${parseInt(progress.textContent)}/${overview.length}`;
