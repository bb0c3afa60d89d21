// Potato saves all of a session's edits as one value, so a tab would overwrite what another has saved.
// Here each save first takes in the other tabs' edits, box by box.

const SAVE_URL = "/updateinstance";
const annotationInput = document.querySelector(".trajectory-edit-data-input");
const plainFetch = window.fetch.bind(window);
const plainBeacon = navigator.sendBeacon.bind(navigator);

// The server's annotation, as this tab last saw it.
let lastSeen = annotationInput.value;
// Potato empties its inputs while it loads a session, which is no edit.
let isLoaded = false;

// This tab's annotation. Potato's own has no reason for the final answer.
function currentAnnotation() {
  if (!annotationInput.value) return "";
  const annotation = JSON.parse(annotationInput.value);
  const finalReason = fields().find(({ key }) => key === FINAL)?.reason;
  if (annotation.final_answer && finalReason) annotation.final_answer.reason = finalReason.value;
  return JSON.stringify(annotation);
}

// What an annotation has in each box that a person changed, by keys like "0 action text" and "final reason".
function editsIn(annotationText) {
  const annotation = JSON.parse(annotationText || "{}");
  const edits = {};
  for (const entry of [...(annotation.steps ?? []), annotation.final_answer]) {
    if (!entry?.edited) continue;
    const key = entry.field ? `${entry.step_index} ${entry.field}` : FINAL;
    edits[`${key} text`] = entry.edited_text;
    if (entry.reason) edits[`${key} reason`] = entry.reason;
  }
  return edits;
}

// Each box that a person can type in, under the same keys, with what it holds until they do.
function boxes() {
  const all = fields().flatMap(({ key, editor, original, reason }) => [
    { key: `${key} text`, input: editor, unedited: original, editor },
    { key: `${key} reason`, input: reason, unedited: "", editor },
  ]);
  return all.filter(({ input }) => input);
}

function hasUnsavedEdits() {
  if (!isLoaded) return false;
  const mine = editsIn(currentAnnotation());
  const seen = editsIn(lastSeen);
  return boxes().some(({ key }) => mine[key] !== seen[key]);
}

function showConflict(editor, replaced) {
  const heading = element("b", {}, "Another tab changed this too. What you typed replaces its version:\n");
  editor.after(element("div", { className: "rwx-context rwx-flag rwx-conflict", role: "alert" }, heading, replaced));
}

// Returns the server's response, which is not ok if it could not say what is saved.
async function takeInSavedEdits() {
  const response = await plainFetch(`/get_annotations?${new URLSearchParams({ instance_id: trace.id })}`);
  if (!response.ok) return response;
  const saved = (await response.json()).label_values.label?.label ?? "";
  const theirs = editsIn(saved);
  const mine = editsIn(currentAnnotation());
  const seen = editsIn(lastSeen);
  for (const { key, input, unedited, editor } of boxes()) {
    if (theirs[key] === seen[key] || theirs[key] === mine[key]) continue;
    if (mine[key] === seen[key]) {
      input.value = theirs[key] ?? unedited;
      announceInput(editor);
    } else if (theirs[key]) {
      showConflict(editor, theirs[key]);
    }
  }
  lastSeen = saved;
  return response;
}

// In Firefox, Potato gives a tab the id of whichever session was opened last, so the id is set here too.
function withOwnEdits(payload) {
  const annotation = currentAnnotation();
  const annotations = annotation ? { "label:label": annotation } : {};
  return { ...payload, instance_id: trace.id, annotations };
}

function oneTabAtATime(work) {
  return navigator.locks.request("rwx-saving", work);
}

// A save with no new edit is sent too, since Potato stores the person's place with it.
async function save(request) {
  if (!isLoaded) return Response.json({ status: "success" });
  const lookUp = await takeInSavedEdits();
  if (!lookUp.ok) return lookUp;
  const annotation = currentAnnotation();
  const payload = withOwnEdits(JSON.parse(request.body));
  const response = await plainFetch(SAVE_URL, { ...request, body: JSON.stringify(payload) });
  if (response.ok && (await response.clone().json()).status !== "error") lastSeen = annotation;
  return response;
}

window.potatoSaveHooks = { decorate: withOwnEdits };

window.fetch = (url, request) => {
  if (url !== SAVE_URL) return plainFetch(url, request);
  return oneTabAtATime(() => save(request));
};

// Potato sends a beacon as a tab is hidden or closed. Only a closing tab has no time to look first.
navigator.sendBeacon = (url, data) => {
  if (url !== SAVE_URL) return plainBeacon(url, data);
  if (!hasUnsavedEdits()) return true;
  if (!document.hidden) plainBeacon(url, data);
  saveAnnotations({ background: true });
  return true;
};

addEventListener("beforeunload", (event) => {
  if (hasUnsavedEdits()) event.preventDefault();
});

// A tab catches up before anything is typed in it. If the server is away, the next save says so.
document.addEventListener("potato:instance-ready", () => {
  isLoaded = true;
  addEventListener("focus", () => oneTabAtATime(takeInSavedEdits).catch(() => {}), { capture: true });
});
