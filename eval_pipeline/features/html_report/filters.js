// Every control's value lives in `state`, which each entry of the browser's history keeps. The controls and the
// content are both drawn from it, so they cannot disagree.

const controls = [...document.querySelectorAll("[data-key]")];
const defaults = Object.fromEntries(controls.map((control) => [control.dataset.key, control.value]));
const views = [];
let state = { ...defaults };

const caseData = JSON.parse(document.getElementById("case-data")?.content.textContent ?? "null");
const sliceNames = new Map(Object.entries(caseData?.slices ?? {}));
const sliceNumbers = new Map([...sliceNames].map(([number, name]) => [name.toLowerCase(), number]));
const counted = (number) => number.toLocaleString("en");

// `draw` runs again whenever one of these keys has changed.
function view(keys, draw) {
  views.push({ keys, draw, drawn: null });
}

function drawAll() {
  for (const control of controls) {
    const value = state[control.dataset.key];
    if (control.value !== value) control.value = value;
    if (control.value !== value) {  // a slice that the menu had no room for
      control.add(new Option(sliceNames.get(value) ?? "A slice that was left out", value, false, true));
    }
  }
  for (const one of views) {
    const values = JSON.stringify(one.keys.map((key) => state[key]));
    if (values !== one.drawn) one.draw();
    one.drawn = values;
  }
}

function change(values, address) {
  state = { ...state, ...values };
  drawAll();
  try {
    if (address) history.pushState(state, "", address);
    else history.replaceState(state, "");
  } catch {
    // Some viewers allow no history. The filters work without it.
  }
}

// The slices and the words that a list is filtered by. A slice's whole name, such as tier=1, means that slice alone.
function wanted(list) {
  const query = (state[`${list}.words`] ?? "").trim().toLowerCase();
  const isSlice = (word) => ["flips", "cases"].includes(list) && word.includes("=") && sliceNumbers.has(word);
  const terms = isSlice(query) ? [query] : query.split(/\s+/).filter(Boolean);
  return {
    slices: [state[`${list}.slice`], ...terms.filter(isSlice).map((name) => sliceNumbers.get(name))].filter(Boolean),
    words: terms.filter((word) => !isSlice(word)),
    outcome: state[`${list}.outcome`],
  };
}

// Shows `step` matches at first, and more on request. `show` returns the elements that it has shown.
function paged(box, list, step, find, show) {
  const more = box.querySelector(".more"), status = box.querySelector("output");
  let matches = [], limit = step;

  function draw() {
    const shown = show(matches.slice(0, limit));
    shown.forEach(directLines);
    more.hidden = matches.length <= limit;
    more.textContent = `Show more (${counted(matches.length - shown.length)} left)`;
    if (status) {
      status.textContent = matches.length ? `Showing ${counted(shown.length)} of ${counted(matches.length)}` : "Nothing matches";
      // Paper has no menus, and must still say what was chosen.
      status.dataset.filters = [...box.querySelectorAll("select")].filter((menu) => menu.value)
        .map((menu) => ` · ${menu.selectedOptions[0].text}`).join("");
    }
    return shown;
  }

  view(["metric", `${list}.words`, `${list}.slice`, `${list}.outcome`], () => {
    [matches, limit] = [find(wanted(list)), step];
    draw();
  });
  more.addEventListener("click", () => {
    const next = limit;
    limit += Math.min(Math.max(limit, 50), 500);
    const first = draw()[next];
    first.tabIndex = -1;  // so that the keyboard goes on from what has just appeared
    first.focus({ preventScroll: true });
  });
}

// A list whose items are all in the page.
function searchable(box) {
  const items = [...box.querySelectorAll("[data-item]")], texts = new Map();
  let showing = items;

  function textOf(item) {
    if (!texts.has(item)) {
      texts.set(item, [...item.querySelectorAll("[data-text]")].map((part) => part.textContent).join("\n").toLowerCase());
    }
    return texts.get(item);
  }

  const find = ({ slices, words, outcome }) => items.filter((item) =>
    (!item.dataset.of || !state.metric || item.dataset.of === state.metric) &&
    (!outcome || item.dataset.outcome === outcome) &&
    slices.every((slice) => item.dataset.slices.split(" ").includes(slice)) &&
    words.every((word) => textOf(item).includes(word)));

  paged(box, box.dataset.list, Number(box.dataset.step), find, (shown) => {
    for (const item of showing) item.hidden = true;
    for (const item of shown) {
      item.hidden = false;
      layOutConversations(item);
    }
    return showing = shown;
  });
}
