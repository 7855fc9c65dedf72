// The page's data, and the helpers that every view uses. Text only ever enters the page as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);

const SOURCES = ["counted", "inferred", "guessed"];
// From samples, only the ratios between counts have a meaning.
const hasUnit = data.profile?.kind === "counts";
const extent = (pair) => pair && { address: pair[0], size: pair[1] };

function identityOf([name, symbol, ranges, share, execution]) {
  const parts = ranges.map(extent);
  return { name, symbol, parts, address: parts[0].address, size: parts.reduce((sum, part) => sum + part.size, 0), share, execution, sharers: [] };
}

const functions = data.functions.map(([identity, [[calls, takenBefore, takenAfter], sources, reason, parts], listing]) => {
  const fragments = parts.map(([kind, address, size, blocks]) => ({ kind, address, size, blocks }));
  const bytes = { hot: 0, warm: 0, cold: 0 };
  for (const fragment of fragments) bytes[fragment.kind] += fragment.size;
  const [callsSource, source] = sources.map((number) => SOURCES[number]);
  return Object.assign(identityOf(identity), { calls, takenBefore, takenAfter, callsSource, source, reason, fragments, bytes, listing });
});
const leftAlone = data.left_alone.map(([identity, whyLeft]) => Object.assign(identityOf(identity), { whyLeft, fragments: [] }));
const entries = [...functions, ...leftAlone];
const entryAt = new Map(entries.map((entry) => [entry.address, entry]));

const isFolded = (entry) => entry.reason === "shared_copy";
const owners = new Map(functions.filter((entry) => !isFolded(entry)).map((entry) => [entry.fragments[0].address, entry]));
for (const entry of functions.filter(isFolded)) {
  entry.owner = owners.get(entry.fragments[0].address);
  entry.owner.sharers.push(entry);
}

const holds = (code, address) => code.address <= address && address < code.address + code.size;
const codeOf = (entry) => [...entry.parts, ...entry.fragments];
// objdump puts a colon after an instruction's address.
const parsedAddress = (text) => (/^(0x)?[0-9a-f]+:?$/i.test(text) ? parseInt(text, 16) : NaN);

function blocksOf(entry) {
  let address = entry.address;
  return entry.listing.blocks.map(([count, source, before, after, fragment, instructions, jumps], number) => ({
    number,
    count,
    source: SOURCES[source],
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
const html = (name, attributes = {}, ...children) => fill(document.createElement(name), attributes, children);
const svg = (name, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

const largest = (numbers, least = 0) => numbers.reduce((a, b) => Math.max(a, b), least);
const hex = (address) => `0x${address.toString(16)}`;
const count = new Intl.NumberFormat("en-US").format;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const compact = { notation: "compact", maximumSignificantDigits: 3 };
const brief = new Intl.NumberFormat("en-US", compact).format;
const withSign = new Intl.NumberFormat("en-US", { ...compact, signDisplay: "exceptZero" }).format;
const signed = (number) => withSign(number).replace("-", "−");
const percent = (share) => (share === 0 ? "0%" : share < 0.00005 ? "<0.01%" : `${(100 * share).toFixed(2)}%`);
function relativeChange(before, after) {
  const change = 100 * (after / before - 1);
  return after === before ? "same" : before === 0 ? "new" : Math.abs(change) < 1 ? "<1%" : `${signed(Math.round(change))}%`;
}
const capitalized = (word) => word[0].toUpperCase() + word.slice(1);
// Lets a long name wrap between its parts.
const breakable = (name) => name.split(/(?<=::)|(?=[(<])/).map((part) => [part, html("wbr")]);
const linkTo = (entry) => `#function-${entry.address.toString(16)}`;
const linkToBlock = (entry, number) => `${linkTo(entry)}-block-${number}`;
const functionLink = ({ name, address }) =>
  html("a", { href: linkTo({ address }), class: "symbol" }, name.length > 90 ? `${name.slice(0, 90)}…` : name);
// A figure that was not counted says so.
const withSource = (text, source) => (source === "counted" ? text : `${text} (${source})`);
const tag = (word) => html("span", { class: `tag ${word.replace(" ", "-")}` }, word);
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
