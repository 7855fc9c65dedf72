// A function's blocks, as a picture and as code.

const blockCount = (block) => block.source && `count ${withSource(count(block.count), block.source)}`;

function coldMeaning(entry) {
  if (entry.reason === "no_records") return "Cold: set apart by the compiler";
  if (!entry.source) return "Cold";
  return entry.source === "counted" && !data.caveat ? "Cold: never ran" : "Cold: not expected to run";
}

function blockArticle(entry, block, time) {
  const code = html("pre");
  let lastLine = null;
  for (const { address, text, line } of block.instructions) {
    if (line !== null && line !== lastLine) code.append(html("div", { class: "source" }, entry.listing.lines[(lastLine = line)].join("  ")));
    code.append(html("div", {}, html("span", { class: "quiet" }, `${address.toString(16)}  `), text));
  }
  const position = (jump) => (jump[time] === null ? 2 : +(jump[time] === "jmp"));
  for (const jump of block.jumps.toSorted((a, b) => position(a) - position(b) || b.count - a.count)) {
    const to = typeof jump.to === "number" ? html("a", { href: linkToBlock(entry, jump.to) }, `block ${jump.to}`) : html("span", { class: "symbol" }, jump.to);
    const tally = block.source ? `, count ${withSource(count(jump.count), entry.source)}` : "";
    const hasChanged = time === "after" && !jump.before !== !jump.after;
    const past = hasChanged ? ` (${jump.before ? `was ${jump.before}` : "fell through"})` : "";
    code.append(html("div", { class: "jump" }, `${jump[time] ?? "falls through"} to `, to, html("span", { class: "quiet" }, tally + past)));
  }
  const notes = [
    blockCount(block),
    block.before ? `was at ${hex(block.before.address)}` : "added by rbolt",
    block.after ? `now ${block.kind}, at ${hex(block.after.address)}` : block.instructions.length ? "not copied" : "a lone jump, which the copy goes past",
  ];
  const header = html("header", {}, html("b", {}, `Block ${block.number}`), notes.map((text) => text && html("span", {}, text)));
  return html("article", { class: block.kind, id: linkToBlock(entry, block.number).slice(1), tabindex: -1 }, header, code);
}

// Laying out thousands of blocks takes seconds, so they come in batches that the browser lays out only when they are near.
function fillListing(list, entry, blocks, time) {
  const BATCH = 32;
  list.replaceChildren();
  let fragment;
  for (let start = 0; start < blocks.length; start += BATCH) {
    const members = blocks.slice(start, start + BATCH);
    const lines = members.reduce((sum, block) => sum + 2 + block.instructions.length + block.jumps.length, 0);
    const batch = html("div", { class: "batch", style: `--lines:${lines}` });
    for (const block of members) {
      if (time === "after" && block.fragment !== fragment) {
        fragment = block.fragment;
        batch.append(html("h3", {}, fragment === null ? "Not copied" : `${capitalized(block.kind)} fragment`));
      }
      batch.append(blockArticle(entry, block, time));
    }
    list.append(batch);
  }
}

// Until the batches around it have their true sizes, a block would move after it was scrolled to.
function layOutAround(node) {
  const batch = node.closest(".batch");
  for (const near of [batch?.previousSibling, batch, batch?.nextSibling]) near?.classList.add("laid-out");
}

function codePart(entry, chartFrame) {
  const { listing } = entry;
  const blocks = blocksOf(entry);
  const orders = { before: listing.old_order.map((number) => blocks[number]), after: listing.new_order.map((number) => blocks[number]) };
  const uncopied = blocks.filter((block) => !block.after && block.before);
  const idle = [...orders.after, ...uncopied].filter((block) => block.count === 0).length;
  const hasCounts = blocks.some((block) => block.count > 0);

  const [newOrder, oldOrder] = [0, 1].map(() => html("input", { type: "radio", name: "order" }));
  const showsIdle = html("input", { type: "checkbox" });
  const list = html("div", { class: "listing", style: `--gutter:${entry.address.toString(16).length + 2}ch` });
  let shown = { time: "after", all: !hasCounts };
  const show = (choice) => {
    if (choice.time === shown.time && choice.all === shown.all && list.firstChild) return;
    shown = choice;
    (choice.time === "after" ? newOrder : oldOrder).checked = true;
    showsIdle.checked = choice.all;
    const order = choice.time === "after" ? [...orders.after, ...uncopied] : orders.before;
    fillListing(list, entry, order.filter((block) => block.count > 0 || choice.all), choice.time);
  };
  const controls = html("div", { class: "controls" },
    html("label", {}, newOrder, "New order"),
    html("label", {}, oldOrder, "Old order"),
    hasCounts && idle > 0 && html("label", {}, showsIdle, `Show the ${counted(idle, "block")} with no count above 0`));
  controls.addEventListener("change", () => show({ time: newOrder.checked ? "after" : "before", all: showsIdle.checked }));
  show(shown);

  const kinds = [["hot", "Hot"], ["warm", "Warm"], ["cold", coldMeaning(entry)], ["uncopied", "Not copied"]];
  const arcs = { counted: "", inferred: ", by inferred counts", guessed: ", by guessed counts" }[entry.source];
  return {
    nodes: [
      html("h2", {}, "Block order"),
      html("p", {}, "A block is as wide as its bytes.", hasCounts && ` An arc is a taken jump: the thicker, the more often${arcs}.`),
      legend(...kinds.filter(([kind]) => blocks.some((block) => block.kind === kind))),
      chartFrame((width) => orderChart(entry, blocks, orders, width)),
      html("h2", {}, "Code"),
      html("p", {}, "The code as rbolt rewrote it, with its addresses in the input.", listing.lines.length ? "" : " No debug information gives their source lines."),
      controls,
      list,
    ],
    // Gives the block's element, if it has one.
    openBlock(number) {
      const block = blocks[number];
      if (block) show({ time: block.before ? shown.time : "after", all: shown.all || block.count === 0 });
      return document.getElementById(linkToBlock(entry, number).slice(1));
    },
    save: () => shown,
    restore: show,
  };
}
