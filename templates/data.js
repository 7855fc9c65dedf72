// The page's data, and the helpers that every view uses. Text only ever enters the page as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);

const functions = data.functions.map(([name, symbol, figures, share, parts, listing], rank) => {
  const [address, size, calls, takenBefore, takenAfter] = figures;
  const fragments = parts.map(([kind, address, size, blocks]) => ({ kind, address, size, blocks }));
  const bytes = { hot: 0, warm: 0, cold: 0 };
  for (const fragment of fragments) bytes[fragment.kind] += fragment.size;
  return { rank, name, symbol, address, size, calls, takenBefore, takenAfter, share, fragments, bytes, listing };
});

function blocksOf(entry) {
  let address = entry.address;
  const extent = (pair) => pair && { address: pair[0], size: pair[1] };
  return entry.listing.blocks.map(([count, before, after, fragment, instructions, jumps], number) => ({
    number,
    count,
    fragment,
    kind: entry.fragments[fragment]?.kind ?? "uncopied",
    before: extent(before),
    after: extent(after),
    instructions: instructions.map(([step, text, line]) => ({ address: (address += step), text, line })),
    jumps: jumps.map(([to, count, before, after]) => ({ to, count, before, after })),
  }));
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(3)) if (child) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const largest = (numbers, least = 0) => numbers.reduce((a, b) => Math.max(a, b), least);
const hex = (address) => `0x${address.toString(16)}`;
const count = new Intl.NumberFormat("en-US").format;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const compact = { notation: "compact", maximumSignificantDigits: 3 };
const brief = new Intl.NumberFormat("en-US", compact).format;
const withSign = new Intl.NumberFormat("en-US", { ...compact, signDisplay: "exceptZero" }).format;
const signed = (number) => withSign(number).replace("-", "−");
const percent = (share) => (share === 0 ? "0%" : share < 0.00005 ? "<0.01%" : `${(100 * share).toFixed(2)}%`);
const capitalized = (word) => word[0].toUpperCase() + word.slice(1);
// Lets a long name wrap between its parts.
const breakable = (name) => name.split(/(?<=::)|(?=[(<])/).map((part) => [part, html("wbr")]);
const linkTo = (entry) => `#function-${entry.address.toString(16)}`;
const legend = (...keys) => html("p", { class: "legend" }, keys.map(([kind, text]) => html("span", { class: kind }, text)));

// Lets the arrow keys, Home and End move a cursor over `length` things that lie `columns` to a row.
function followKeys(node, length, columns, current, moveTo) {
  node.addEventListener("keydown", (event) => {
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -length, End: length };
    if (!steps[event.key] || event.altKey) return;
    event.preventDefault();
    moveTo(Math.min(length - 1, Math.max(0, current() + steps[event.key])));
  });
}
