// Lays out a conversation step by step. In its text, each line of a step's content starts with "> ", so any other line
// is ours: a step's title, the start of a repeat, or the mark where a long text was cut.

const SPEAKERS = ["system", "developer", "user", "assistant"];

function stepsByRepeat(text) {
  const repeats = [];
  let wasCut = false;
  for (const line of text.split("\n")) {
    const isMark = line.startsWith("[… "), steps = repeats.at(-1)?.steps;
    if (line.startsWith(">") || wasCut) steps.at(-1).lines.push(line.replace(/^> ?/, ""));
    else if (!line) continue;
    else if (line.startsWith("Repeat ")) repeats.push({ name: `${line}: `, steps: [] });
    else if (steps) steps.push({ title: line.replace(/:$/, ""), lines: [] });
    else repeats.push({ name: "", steps: [{ title: line.replace(/:$/, ""), lines: [] }] });
    wasCut = isMark;  // the line after the mark is the rest of one that was cut
  }
  return repeats;
}

// JSON with a line for each member. Its values are not parsed, so that long numbers keep their digits.
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, 12))}`;
  return text.replace(/"(?:[^"\\]+|\\.)*"|\[\s*\]|\{\s*\}|[[\]{},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + newLine();
    if (token === "}" || token === "]") return depth--, newLine() + token;
    return token === "," ? `,${newLine()}` : token === ":" ? ": " : token.trim();
  });
}

// Each conversation is folded down to its last reply. Whatever holds one of the searched `words` is unfolded.
function conversation(text, words = []) {
  const found = (texts) => words.some((word) => texts.some((one) => one.toLowerCase().includes(word)));
  const isCall = ({ title }) => title.startsWith("assistant calls ");
  const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

  function step({ title, lines }) {
    const content = lines.join("\n"), name = element("b", "", title);
    if (SPEAKERS.includes(title)) return element("li", `said ${title}`, name, element("div", "text", content));
    const preview = element("summary", "", name, " ", element("code", "", content.slice(0, 200)));
    const folded = element("details", "", preview, element("div", "text output", indented(content)));
    folded.open = found([title, content]);
    return element("li", "tool", folded);
  }

  return element("div", "conversations", ...stepsByRepeat(text).flatMap(({ name, steps }) => {
    const turns = steps.filter(({ title }, place) => title.startsWith("assistant") && steps[place - 1]?.title === "user");
    const summary = `${name}${plural(turns.length, "turn")}, ${plural(steps.filter(isCall).length, "tool call")}`;
    const whole = element("details", "conversation", element("summary", "", summary), element("ol", "", ...steps.map(step)));
    whole.open = found(steps.flatMap(({ title, lines }) => [title, ...lines]));
    const last = steps.findLast(({ title }) => title === "assistant" || title === "final text");
    return last ? [whole, element("div", "text output last", last.lines.join("\n"))] : [whole];
  }));
}

// The text stays in the page, hidden, for the search.
function layOutConversations(part) {
  for (const text of part.querySelectorAll("[data-conversation]:not([hidden])")) {
    text.after(conversation(text.textContent));
    text.hidden = true;
  }
}
