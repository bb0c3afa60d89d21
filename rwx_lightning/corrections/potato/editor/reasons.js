// Potato calls a reason required, but lets a person go on without one. An edit is saved either way.

const WAYS_TO_LEAVE = [
  "navigateToNext",
  "navigateToPrevious",
  "navigateToInstance",
  "jumpToUnannotated",
  "jumpToUnannotatedPrev",
];

function addFinalReason() {
  const final = fields().find(({ key }) => key === FINAL);
  if (!final) return;
  const value = editsIn(lastSeen)[`${FINAL} reason`] ?? "";
  const reason = element("input", { type: "text", className: "trajedit-reason", value });
  reason.dataset.final = "true";
  reason.addEventListener("input", () => announceInput(final.editor));
  const label = element("span", { className: "trajedit-reason-label" }, "Reason for edit (required):");
  final.editor.parentElement.append(element("label", { className: "trajedit-reason-block" }, label, reason));
}

// Whether every edit has its reason. If not, the person is taken to the first that lacks one.
function mayLeave() {
  const unexplained = fields().find(
    ({ editor, original, reason }) => reason && !reason.value.trim() && editor.value.trim() !== original.trim(),
  );
  if (!unexplained) return true;
  const { reason } = unexplained;
  reason.scrollIntoView({ block: "center", behavior: "instant" });
  reason.setCustomValidity("Say why you changed this, or undo the change.");
  reason.reportValidity();
  steps.addEventListener("input", () => reason.setCustomValidity(""), { once: true });
  return false;
}

if (options.require_reason_on_edit) {
  afterEachBuild(addFinalReason);
  for (const name of WAYS_TO_LEAVE) {
    const leave = window[name];
    window[name] = (...given) => mayLeave() && leave(...given);
  }
}

// Logging out ends the sign-in at once, so an edit that is still to be saved would be refused.
document.querySelector(".logout-btn").addEventListener("click", async (event) => {
  const { href } = event.currentTarget;
  event.preventDefault();
  if (mayLeave() && (await saveAnnotations())) location.assign(href);
});
