const form = document.getElementById("filter");
const rows = [...document.querySelectorAll("[data-row]")];
const heads = [...document.querySelectorAll("#grid thead th[scope]")];
const has = (text, query) => query.toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));
const tests = {
  failing: (row) => row.querySelector(":is(.fail, .known):not([hidden])"),
  differing: (row) =>
    new Set(row.dataset.kinds.split(" ").filter((kind, place) => kind !== "0" && !heads[place].hidden)).size > 1,
};

function unfold(row, open) {
  row.nextElementSibling.hidden = !open;
  row.querySelector("button").setAttribute("aria-expanded", open);
}

function filter() {
  const { text, target, only } = Object.fromEntries(new FormData(form));
  const wanted = (target ?? "").split(",").filter((part) => part.trim());
  for (const head of heads) head.hidden = wanted.length > 0 && !wanted.some((part) => has(head.textContent, part));
  for (const row of rows) {
    heads.forEach((head, place) => (row.cells[place + 1].hidden = head.hidden));
    row.hidden = !has(row.dataset.row, text) || (Boolean(only) && !tests[only](row));
    if (row.hidden && heads.length) unfold(row, false);
  }
  for (const group of document.querySelectorAll("[data-group]")) {
    group.hidden = !group.querySelector("[data-row]:not([hidden])");
  }
  form.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

if (form) {
  form.hidden = false;
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  filter();
}
for (const link of document.querySelectorAll(".causes a")) {
  link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
}
if (heads.length) {
  for (const row of rows) row.addEventListener("click", () => unfold(row, row.nextElementSibling.hidden));
}
