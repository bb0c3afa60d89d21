// Potato's live diff alternates old and new words. Here each change shows all of its old words, and then its new ones.

function groupChanges(diff) {
  const ordered = [];
  const inserted = [];
  for (const word of diff.children) {
    if (word.matches(".trajedit-diff-same")) ordered.push(...inserted.splice(0));
    if (word.matches(".trajedit-diff-ins")) inserted.push(word);
    else ordered.push(word);
  }
  diff.replaceChildren();
  for (const word of [...ordered, ...inserted]) diff.append(word, " ");
}

function groupAllChanges() {
  steps.querySelectorAll(".trajedit-edited .trajedit-diff-content").forEach(groupChanges);
}

afterEachBuild(groupAllChanges);
steps.addEventListener("input", groupAllChanges);
