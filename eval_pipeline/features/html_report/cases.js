// The list of cases is drawn from the JSON that cases.py packs, since a card for each would not fit in the file.

function listCases(box) {
  const { ids, groups, group, outcomes, scores, units, texts, details, stored, command } = caseData;
  const metrics = JSON.parse(box.dataset.metrics);
  const bits = Object.fromEntries([...box.querySelectorAll("[data-bit]")].map((one) => [one.value, Number(one.dataset.bit)]));
  const tones = { failed: "bad", "system error": "bad", regressed: "bad", passed: "good", improved: "good", unscored: "unsure" };
  const lower = (text) => text.toLowerCase();
  const groupNames = groups.map((slices) => slices.map((slice) => sliceNames.get(String(slice))).join(", "));
  const [lowerIds, lowerTexts, lowerGroups] = [ids, texts, groupNames].map((all) => all.map(lower));
  const chosenMetric = () => Math.max(metrics.indexOf(state.metric), 0);

  function find({ slices, words, outcome }) {
    const metric = chosenMetric(), bit = bits[outcome] ?? -1, ofMetric = outcomes[metric];
    const inSlices = groups.map((own) => slices.every((slice) => own.includes(Number(slice))));
    const searches = words.map((word) => {
      const [inText, inGroup] = [lowerTexts, lowerGroups].map((all) => all.map((text) => text.includes(word)));
      const inResult = ([reference, output, reason]) => inText[reference] || inText[output] || inText[reason];
      return (place) => inGroup[group[place]] || lowerIds[place].includes(word) ||
        (place < details.length && (inText[details[place][0]] || details[place][1 + metric].some(inResult)));
    });
    // The file's order goes by all the metrics, and the list's by the chosen one.
    const failed = [], unscored = [], passed = [];
    for (let place = 0; place < ids.length; place++) {
      const found = ofMetric[place];
      if (found & bit && inSlices[group[place]] && searches.every((search) => search(place))) {
        (found & bits.failed ? failed : found & bits.unscored ? unscored : passed).push(place);
      }
    }
    return failed.concat(unscored, passed);
  }

  function scored(score) {
    const unit = units[chosenMetric()];
    if (score === null) return "has no score";
    return !unit ? `scored ${score}` : unit === "$" ? `cost $${score}` : `took ${score} ${unit}`;
  }

  const wrappable = (name) => name.split(/(?<=[_=/])/).flatMap((part) => [part, element("wbr", "")]);
  const fact = (name, text) => text ? [element("dt", "", name), element("dd", "text", text)] : [];

  function answer([, output, reason, score, isConversation], repeat, repeats) {
    const title = repeats.length > 1 ? `Repeat ${repeat + 1} ` : "Answer ";
    const absent = output !== null ? "The output is empty." : stored ? "There is no output." : "No output is stored here.";
    return element("div", "answer",
      element("h4", "", title, element("span", "", scored(score))),
      isConversation ? conversation(texts[output], wanted("cases").words) :
        texts[output] ? element("div", "text output", texts[output]) : element("p", "small", absent),
      texts[reason] ? element("p", "small text reason", texts[reason]) : "");
  }

  function card(place) {
    const metric = chosenMetric(), results = details[place]?.[1 + metric];
    const chips = Object.keys(bits).filter((name) => outcomes[metric][place] & bits[name])
      .flatMap((name) => [element("span", `chip ${tones[name]}`, name), " "]);
    const title = element("h3", "", element("bdi", "", ids[place]), " ", ...chips, element("bdi", "small", ...wrappable(groupNames[group[place]])));
    if (!results) {
      const note = `It ${scored(scores[metric][place])}. Its texts did not fit in this file, and are in: ${command}`;
      return element("article", "card flip", title, element("p", "small", note));
    }
    const facts = element("dl", "facts", ...fact("Input", texts[details[place][0]]), ...fact("Reference", texts[results[0][0]]));
    return element("article", "card flip", title, facts, ...results.map(answer));
  }

  paged(box, "cases", 5, find, (places) => {
    const cards = places.map(card).map(showPictures);
    box.querySelector(".listed").replaceChildren(...cards);
    return cards;
  });
}
