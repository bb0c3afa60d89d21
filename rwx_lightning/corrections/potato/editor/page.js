// What the other scripts need to know of Potato's page. All of them run as one module, after Potato's own scripts.
// A session's text only ever becomes a text node.

const trace = JSON.parse(document.querySelector("[data-instance-json]").dataset.instanceJson);
const steps = document.querySelector(".trajedit-steps-container");
const FINAL = "final";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Potato builds its editors anew when it restores saved edits, which drops whatever was added to them.
function afterEachBuild(decorate) {
  let decorated = null;
  const run = () => {
    const first = steps.querySelector(".trajedit-step-card");
    if (!first || first === decorated) return;
    decorated = first;
    decorate();
  };
  new MutationObserver(run).observe(steps, { childList: true });
  run();
}

// Has Potato take up what a script put in an editor, as if it had been typed.
function announceInput(editor) {
  editor.dispatchEvent(new Event("input", { bubbles: true }));
}

// The parts of each editable field. Its `key` is like "0 action", or FINAL.
function fields() {
  return [...steps.querySelectorAll(".trajedit-textarea")].map((editor) => ({
    key: editor.dataset.final ? FINAL : `${editor.dataset.step} ${editor.dataset.field}`,
    editor,
    original: editor.parentElement.querySelector(".trajedit-original-text").textContent,
    reason: editor.parentElement.querySelector(".trajedit-reason"),
  }));
}
