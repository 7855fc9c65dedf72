// The view of one function: its figures, how far they can be trusted, and its split.

function simpleTable(label, titles, rows) {
  const cells = (name, texts) => texts.map((text, column) => html(name, { class: column ? "number" : "text" }, text));
  const body = rows.map(({ texts, style = "" }) => html("tr", { class: style }, cells("td", texts)));
  const table = html("table", {}, html("thead", {}, html("tr", {}, cells("th", titles))), html("tbody", {}, body));
  return html("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, table);
}

const note = (id, ...children) => html("p", { class: "warning", id, role: "note" }, children);

// Each is a label, a value, and perhaps where the value came from.
function factsOf(entry) {
  if (!data.profile) return [];
  const { source, callsSource, takenBefore, takenAfter } = entry;
  const share = entry.share ? ["Share of the profile", percent(entry.share)] : ["Share of the profile", "None", "no record of its own"];
  if (entry.whyLeft) return [["Share of execution", entry.share ? percent(entry.execution) : "Unknown", entry.share && "inferred from its share of the profile"], share];
  const calls = hasUnit || callsSource === "counted" ? ["Calls", count(entry.calls), callsSource] : ["Calls", "Unknown", "samples don't count them"];
  if (entry.owner) return [share, calls];
  const taken = hasUnit ? `${brief(takenBefore)} → ${brief(takenAfter)}` : capitalized(relativeChange(takenBefore, takenAfter));
  const shareSource = data.shares_are_approximate && source === "counted" ? "approximate: the total includes guesses" : source;
  return [
    ["Share of execution", entry.execution ? percent(entry.execution) : "None", shareSource],
    share,
    calls,
    source === "guessed" ? ["Taken branches", "Unknown", hasUnit && `guessed at ${taken}`] : ["Taken branches", taken, source],
  ];
}

function caveatsOf(entry) {
  if (entry.whyLeft) return note("left-note", `This function was left alone, and runs where it did. The reason: ${entry.whyLeft}.`);
  if (entry.owner) {
    return note("folded-note", "This function is folded: it is identical to ", functionLink(entry.owner),
      ", and shares that function's copy. Its counts are shown there.");
  }
  const MOST_SHARERS = 10;
  const { sharers } = entry;
  const links = sharers.slice(0, MOST_SHARERS).map((other, index) => [index > 0 && ", ", functionLink(other)]);
  return [
    entry.source === "guessed" && note("source-note", html("strong", {}, "The counts in this function are guesses."),
      "The profile has no record of its branches, so they come from its calls and the shape of its code, and may be far off."),
    entry.source === "inferred" && hasUnit && note("source-note",
      "The profile lacks some of this function's counts, or they don't add up. Those that are inferred from the rest are marked."),
    data.caveat && html("p", { id: "caveat" }, data.caveat),
    sharers.length > 0 && html("p", { id: "sharers" },
      `Its copy also serves ${counted(sharers.length, "identical function")}, whose counts are in its execution, taken branches and blocks: `,
      links, sharers.length > MOST_SHARERS ? " and others." : "."),
  ];
}

function figuresPart(entry) {
  const fact = ([label, value, source]) => html("div", {}, html("dt", {}, label), html("dd", {}, value, source && html("small", {}, source)));
  const oldBlocks = entry.listing && blocksOf(entry).filter((block) => block.before);
  const parts = entry.parts.map((part, index) => {
    const blocks = oldBlocks ? count(oldBlocks.filter((block) => holds(part, block.before.address)).length) : "–";
    return { texts: [index ? "Original, set apart" : "Original", hex(part.address), count(part.size), blocks] };
  });
  const fragments = entry.fragments.map(({ kind, address, size, blocks }) => ({
    texts: [html("span", { class: `key ${kind}` }, capitalized(kind)), hex(address), count(size), count(blocks)],
  }));
  return [
    html("a", { href: "#functions", id: "way-back" }, "← Overview"),
    html("h1", { tabindex: -1 }, breakable(entry.name)),
    entry.symbol && html("p", { class: "subject" }, entry.symbol),
    caveatsOf(entry),
    html("dl", {}, factsOf(entry).map(fact)),
    simpleTable("Fragments", ["Code", "Address", "Bytes", "Blocks"], [...parts, ...fragments]),
  ];
}

function splitPart({ listing, reason, source }, chartFrame) {
  const opening = [html("h2", {}, "The split"), html("p", { id: "split-reason" }, listing?.explanation ?? data.split_reasons[reason])];
  if (!listing || listing.candidates.length < 2) return opening;
  const candidates = listing.candidates.map(([index, bytes, local, cover]) => (
    { blocks: index + 1, bytes, local, cover, sum: local + cover, isChosen: index === listing.split_index }
  ));
  const row = (candidate) => ({
    style: candidate.isChosen ? "chosen" : "",
    texts: [
      count(candidate.blocks) + (candidate.isChosen ? ", chosen" : ""),
      count(candidate.bytes),
      ...SERIES.map(([key]) => signed(candidate[key])),
    ],
  });
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  return [
    ...opening,
    html("p", {}, `The scores rest on ${source === "counted" ? "the profile's" : source} counts. Each is shown against having no warm part. `,
      "The highest sum wins, and a tie goes to the candidate with more hot blocks. Far from zero, the axis is logarithmic."),
    legend(...SERIES),
    chartFrame((width) => scoreChart(candidates, width, readout)),
    readout,
    listing.size_note && html("p", { id: "size-note" }, listing.size_note),
    html("details", { class: "more" }, html("summary", {}, `All ${count(candidates.length)} candidates, of which the last is not to split`),
      simpleTable("Candidates", ["Hot blocks", "Estimated hot bytes", ...SERIES.map(([, title]) => title)], candidates.map(row))),
  ];
}

function limitNote(entry) {
  // An address needs no quotes in any shell, and names one function where a symbol may name several.
  const symbolOf = (entry) => entry.symbol || entry.name;
  const isPlain = /^\w[\w.]*$/.test(symbolOf(entry)) && entries.every((other) => other === entry || symbolOf(other) !== symbolOf(entry));
  const argument = html("code", { id: "argument" }, `--report-function ${isPlain ? symbolOf(entry) : hex(entry.address)}`);
  const copy = html("button", { class: "plain" }, "Copy");
  copy.addEventListener("click", () => {
    getSelection().selectAllChildren(argument);
    navigator.clipboard?.writeText(argument.textContent).then(() => (copy.textContent = "Copied"), () => {});
  });
  return note("limit-note",
    "This function's blocks and scores were left out, to keep the file small. To see them, run rbolt again with ",
    html("code", {}, "--report-limit all"), ", or with: ", html("span", { class: "argument" }, argument, copy));
}

// Fills `view`, which must be showing.
function drawFunction(view, entry) {
  // A chart is drawn at the width that it gets, so that its text keeps its size.
  const frames = [];
  const chartFrame = (draw) => frames[frames.push({ node: html("div"), draw, width: 0 }) - 1].node;
  const redraw = () => {
    const width = view.clientWidth;
    for (const frame of frames.filter((frame) => frame.width !== width)) frame.node.replaceChildren(frame.draw((frame.width = width)));
  };
  const code = entry.listing && codePart(entry, chartFrame);
  view.replaceChildren();
  fill(view, {}, [
    figuresPart(entry),
    !entry.whyLeft && [!entry.owner && splitPart(entry, chartFrame), code ? code.nodes : limitNote(entry)],
  ]);
  redraw();
  const details = view.querySelector("details");
  return {
    entry,
    redraw,
    openBlock: (number) => code?.openBlock(number),
    save: () => ({ showsCandidates: details?.open, code: code?.save() }),
    restore(state) {
      if (details) details.open = state.showsCandidates;
      if (state.code) code?.restore(state.code);
    },
  };
}
