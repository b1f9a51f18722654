// Without scripts the page is whole, but for its list of cases.

const MOST_IN_MENU = 2500;

for (const menu of document.querySelectorAll("[data-slice-menu]")) {
  const inOrder = [...sliceNames].slice(0, MOST_IN_MENU).sort((a, b) => a[1].localeCompare(b[1], "en", { numeric: true }));
  menu.append(...inOrder.map(([number, name]) => new Option(name, number)));
  menu.hidden = !sliceNames.size;
}
for (const part of document.querySelectorAll(".controls, [data-key=metric]")) part.hidden = false;
document.querySelector("[data-without-script]")?.remove();

document.querySelectorAll("#flips .flip").forEach(showPictures);
document.querySelectorAll("[data-list]").forEach(searchable);
if (caseData) listCases(document.getElementById("case-list"));
view(["metric"], () => {
  for (const part of state.metric ? document.querySelectorAll("[data-metric]") : []) {
    part.classList.toggle("other", part.dataset.metric !== state.metric);
  }
});
view(["leaderboard.slice"], () => {
  for (const table of document.querySelectorAll("[data-ranking]")) {
    table.hidden = table.dataset.ranking !== (state["leaderboard.slice"] ?? "");
  }
});

for (const control of controls) {
  control.addEventListener("input", () => change({ [control.dataset.key]: control.value }));
}
addEventListener("click", (event) => {
  const link = event.target.closest("a[data-of]");
  if (!link) return;
  event.preventDefault();
  const list = link.hash.slice(1), { of, slice, outcome } = link.dataset;
  const filters = { [`${list}.words`]: "", [`${list}.slice`]: slice, [`${list}.outcome`]: outcome };
  change(state.metric ? { ...filters, metric: of } : filters, link.hash);
  document.getElementById(list).scrollIntoView();
});

// An entry without a state comes from a plain link, which leaves the filters as they are. A state may also be left
// from an earlier report of the same name, whose metrics and slices were others.
state.made = document.querySelector("header time").dateTime;
const restore = () => change(history.state?.made === state.made ? history.state : {});
addEventListener("popstate", restore);
addEventListener("pageshow", restore);
restore();

// Open every folded card for printing.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details.card:not([open])")];
  for (const part of folded) part.open = true;
});
addEventListener("afterprint", () => { for (const part of folded) part.open = false; });
