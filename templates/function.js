// The view of one function, which has an address of its own, so that links and the Back button work.

const view = document.getElementById("function");
const overview = document.getElementById("overview");
let redrawCharts = [];

function simpleTable(label, titles, rows) {
  const cells = (tag, texts) => texts.map((text, column) => html(tag, { class: column ? "number" : "text" }, text));
  const body = rows.map(({ texts, style = "" }) => html("tr", { class: style }, cells("td", texts)));
  const table = html("table", {}, html("thead", {}, html("tr", {}, cells("th", titles))), html("tbody", {}, body));
  return html("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, table);
}

// A chart is drawn at the width that it gets, so that its text keeps its size.
function chartFrame(draw) {
  const frame = html("div");
  let width = 0;
  redrawCharts.push(() => {
    if (frame.clientWidth > 0 && frame.clientWidth !== width) frame.replaceChildren(draw((width = frame.clientWidth)));
  });
  return frame;
}

function figuresPart(entry) {
  const facts = [
    ["Share of the profile", percent(entry.share)],
    ["Calls", count(entry.calls)],
    ["Taken branches, estimated", `${brief(entry.takenBefore)} → ${brief(entry.takenAfter)}`],
  ];
  const oldBlocks = entry.listing ? count(entry.listing.old_order.length) : "–";
  const fragments = entry.fragments.map(({ kind, address, size, blocks }) => ({
    texts: [html("span", { class: `key ${kind}` }, capitalized(kind)), hex(address), count(size), count(blocks)],
  }));
  return [
    html("a", { href: "#functions" }, "← All functions"),
    html("h1", { tabindex: -1 }, breakable(entry.name)),
    entry.symbol && html("p", { class: "subject" }, entry.symbol),
    html("dl", {}, facts.map(([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value)))),
    simpleTable("Fragments", ["Code", "Address", "Bytes", "Blocks"], [
      { texts: ["Original", hex(entry.address), count(entry.size), oldBlocks] },
      ...fragments,
    ]),
  ];
}

function splitPart({ listing }) {
  const opening = [html("h2", {}, "The split"), html("p", {}, listing.explanation)];
  if (listing.candidates.length < 2) return opening;
  const candidates = listing.candidates.map(([index, bytes, local, cover]) => (
    { blocks: index + 1, bytes, local, cover, sum: local + cover, isChosen: index === listing.split_index }
  ));
  const rows = candidates.map((candidate) => ({
    style: candidate.isChosen ? "chosen" : "",
    texts: [
      count(candidate.blocks) + (candidate.isChosen ? ", chosen" : ""),
      count(candidate.bytes),
      ...SERIES.map(([key]) => signed(candidate[key])),
    ],
  }));
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  return [
    ...opening,
    html("p", {}, "Each score is shown against keeping hot every block that ran. Higher is better; far from zero, the axis is logarithmic."),
    legend(...SERIES),
    chartFrame((width) => scoreChart(candidates, width, readout)),
    readout,
    html("details", { class: "more" }, html("summary", {}, `All ${count(candidates.length)} candidates`),
      simpleTable("Candidates", ["Hot blocks", "Hot bytes", ...SERIES.map(([, title]) => title)], rows)),
  ];
}

function blockArticle(block, time, lines, openBlock) {
  const code = html("pre");
  let lastLine = null;
  for (const { address, text, line } of block.instructions) {
    if (line !== null && line !== lastLine) code.append(html("div", { class: "source" }, lines[(lastLine = line)].join("  ")));
    code.append(html("div", {}, html("span", { class: "quiet" }, `${address.toString(16)}  `), text));
  }
  const position = (jump) => (jump[time] === null ? 2 : +(jump[time] === "jmp"));
  for (const jump of block.jumps.toSorted((a, b) => position(a) - position(b) || b.count - a.count)) {
    let to = jump.to;
    if (typeof to === "number") {
      to = html("button", {}, `block ${to}`);
      to.addEventListener("click", () => openBlock(jump.to));
    }
    const hasChanged = time === "after" && !jump.before !== !jump.after;
    const past = hasChanged ? ` (${jump.before ? `was ${jump.before}` : "fell through"})` : "";
    const tally = html("span", { class: "quiet" }, `, count ${count(jump.count)}${past}`);
    code.append(html("div", { class: "jump" }, `${jump[time] ?? "falls through"} to `, to, tally));
  }
  const notes = [
    `count ${count(block.count)}`,
    block.before ? `was at ${hex(block.before.address)}` : "added by rbolt",
    block.after ? `now ${block.kind}, at ${hex(block.after.address)}` : "not copied",
  ];
  const header = html("header", {}, html("b", {}, `Block ${block.number}`), notes.map((note) => html("span", {}, note)));
  return html("article", { class: block.kind, id: `block-${block.number}`, tabindex: -1 }, header, code);
}

function blocksPart(entry) {
  const { listing } = entry;
  const blocks = blocksOf(entry);
  const orders = { before: listing.old_order.map((number) => blocks[number]), after: listing.new_order.map((number) => blocks[number]) };
  const uncopied = blocks.filter((block) => !block.after && block.before);
  const idle = blocks.filter((block) => block.count === 0).length;

  const [newOrder, oldOrder] = [0, 1].map(() => html("input", { type: "radio", name: "order" }));
  const showsIdle = html("input", { type: "checkbox" });
  newOrder.checked = true;
  showsIdle.checked = idle === blocks.length;
  const list = html("div", { class: "listing", style: `--gutter:${entry.address.toString(16).length + 2}ch` });
  const refill = () => {
    const time = newOrder.checked ? "after" : "before";
    const order = time === "after" ? [...orders.after, ...uncopied] : orders.before;
    list.replaceChildren();
    let fragment;
    for (const block of order.filter((block) => block.count > 0 || showsIdle.checked)) {
      if (time === "after" && block.fragment !== fragment) {
        fragment = block.fragment;
        list.append(html("h3", {}, fragment === null ? "Not copied" : `${capitalized(block.kind)} fragment`));
      }
      list.append(blockArticle(block, time, listing.lines, openBlock));
    }
  };
  const openBlock = (number) => {
    if (!document.getElementById(`block-${number}`)) {
      showsIdle.checked = true;
      if (!blocks[number].before) newOrder.checked = true;
      refill();
    }
    document.getElementById(`block-${number}`)?.focus();
  };
  const controls = html("div", { class: "controls" },
    html("label", {}, newOrder, "New order"),
    html("label", {}, oldOrder, "Old order"),
    idle > 0 && html("label", {}, showsIdle, `Show the ${counted(idle, "block")} that never ran`));
  controls.addEventListener("change", refill);
  refill();

  const kinds = [["hot", "Hot"], ["warm", "Warm"], ["cold", "Cold"], ["uncopied", "Not copied"]];
  return [
    html("h2", {}, "Block order"),
    html("p", {}, "A block is as wide as its bytes. An arc is a taken jump: the thicker, the more often."),
    legend(...kinds.filter(([kind]) => blocks.some((block) => block.kind === kind))),
    chartFrame((width) => orderChart(blocks, orders, width, openBlock)),
    html("h2", {}, "Code"),
    html("p", {}, "The code as rbolt rewrote it, with its addresses in the input.", listing.lines.length ? "" : " No debug information gives their source lines."),
    controls,
    list,
  ];
}

function limitNote() {
  const option = (text) => html("code", {}, text);
  return html("p", { class: "warning", role: "note" },
    "This function's blocks and scores were left out, to keep the file small. To see them, run rbolt again with ",
    option("--report-function"), " and its name, or with ", option("--report-limit all"), ".");
}

// Where the reader was in the overview.
let departure = null;

function route() {
  const entry = functions.find((entry) => linkTo(entry) === location.hash);
  const wasOpen = !view.hidden;
  if (entry && !wasOpen) departure = { focus: document.activeElement, top: scrollY };
  overview.hidden = Boolean(entry);
  view.hidden = !entry;
  redrawCharts = [];
  view.replaceChildren();
  if (entry) {
    fill(view, {}, [figuresPart(entry), entry.listing ? [splitPart(entry), blocksPart(entry)] : limitNote()]);
    redrawCharts.forEach((redraw) => redraw());
    view.querySelector("h1").focus();
    scrollTo(0, 0);
  } else if (wasOpen) {
    departure.focus.focus({ preventScroll: true });
    scrollTo(0, departure.top);
  }
}

history.scrollRestoration = "manual";
addEventListener("hashchange", route);
addEventListener("resize", () => redrawCharts.forEach((redraw) => redraw()));
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !view.hidden) location.hash = "#functions";
});
route();
