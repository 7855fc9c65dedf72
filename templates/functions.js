// The table of functions. There may be tens of thousands, so only the first rows that match are in the page.

const statusOf = (entry) => (entry.whyLeft ? "left alone" : entry.owner ? "folded" : entry.source);

// A figure that an entry lacks has the key `undefined`, and shows as a dash unless its column says otherwise.
function functionColumns() {
  const nameLink = (entry) =>
    html("a", { href: linkTo(entry), class: entry.listing ? "has-code" : "" }, breakable(entry.name));
  const splitBar = (entry) => {
    const parts = Object.entries(entry.bytes).filter(([, size]) => size > 0);
    const text = parts.map(([kind, size]) => `${counted(size, "byte")} ${kind}`).join(", ");
    const bars = parts.map(([kind, size]) => html("i", { class: kind, style: `flex:${size}` }));
    return html("div", { class: "split", role: "img", "aria-label": text, title: text }, bars);
  };
  const hotPart = ({ bytes }) => bytes && bytes.hot / (bytes.hot + bytes.warm + bytes.cold);
  const roughly = (text, source) => (source === "counted" ? text : `≈${text}`);
  const shareColumn = (title, field, isFirst, show) => ({
    title,
    style: isFirst ? "number" : "number wide-only",
    key: (entry) => entry[field] || undefined,
    show,
    longestBar: isFirst && largest(entries.map((entry) => entry[field])),
  });
  const shares = [
    shareColumn("Execution", "execution", data.ranks_by_execution, (entry) =>
      roughly(percent(entry.execution), data.shares_are_approximate ? "inferred" : entry.source)),
    shareColumn("Profile", "share", !data.ranks_by_execution, (entry) => percent(entry.share)),
  ];
  const columns = [
    { title: "Function", style: "name", key: (entry) => entry.name, show: nameLink, ascends: true },
    data.profile && (data.ranks_by_execution ? shares : shares.toReversed()),
    { title: data.profile ? "Counts" : "Note", style: "text", key: statusOf, show: (entry) => tag(statusOf(entry)) },
    { title: "Split", style: "text wide-only", key: hotPart, show: splitBar },
    ["hot", "warm", "cold"].map((kind) => ({
      title: `${capitalized(kind)} bytes`,
      style: "number optional",
      key: (entry) => entry.bytes?.[kind],
      show: (entry) => count(entry.bytes[kind]),
    })),
    hasUnit && {
      title: "Calls",
      style: "number wide-only",
      key: (entry) => entry.calls,
      show: (entry) => roughly(brief(entry.calls), entry.callsSource),
    },
    data.profile && {
      title: "Taken branches",
      style: "number wide-only",
      key: (entry) => (entry.source !== "guessed" && (entry.takenBefore || entry.takenAfter) ? entry.takenAfter / (entry.takenBefore || 0.5) : undefined),
      show: (entry) => roughly(relativeChange(entry.takenBefore, entry.takenAfter), entry.source),
      showAbsent: (entry) => entry.source === "guessed" && "unknown",
      ascends: true,
    },
  ];
  return columns.flat().filter(Boolean);
}

// Every word must be in the name, the symbol or the status, or be an address in the function's old or new code.
function searchFor(query) {
  const whole = query.trim().toLowerCase();
  // A profile of the output names fragments by these endings.
  const words = whole.split(/\s+/).map((word) => word.replace(/(?<=.)(\.(warm|cold|old))+$/, ""));
  const addresses = words.map((word) => (word.startsWith("0x") || word.length >= 4 ? parsedAddress(word) : NaN));
  const isCutFrom = (text) => text.endsWith("…") && whole.startsWith(text.slice(0, -1).toLowerCase());
  return (entry) => {
    entry.text ??= `${entry.name} ${entry.symbol}`.toLowerCase();
    const isFound = (word, index) =>
      entry.text.includes(word) || (addresses[index] >= 0 && codeOf(entry).some((code) => holds(code, addresses[index])));
    return words.every(isFound) || whole === statusOf(entry) || isCutFrom(entry.name) || isCutFrom(entry.symbol);
  };
}

function drawFunctionTable(section) {
  const PAGE = 100;
  const columns = functionColumns();
  const cell = (entry, column) => {
    const key = column.key(entry);
    const attributes = column.longestBar
      ? { class: `${column.style} bar`, style: `--amount:${(key ?? 0) / column.longestBar}` }
      : { class: column.style };
    return html("td", attributes, key === undefined ? column.showAbsent?.(entry) || "–" : column.show(entry));
  };
  const [input, body, more, nothing] = ["input", "tbody", "#more-functions", "#no-match"].map((selector) => section.querySelector(selector));
  let order = null;
  let sorted = entries;
  let matches = [];

  const showRows = (length) => {
    const added = matches.slice(body.rows.length, length);
    for (const entry of added) body.append(html("tr", {}, columns.map((column) => cell(entry, column))));
    more.hidden = body.rows.length === matches.length;
    more.textContent = `Show ${Math.min(PAGE, matches.length - body.rows.length)} more`;
  };
  const refill = () => {
    matches = input.value.trim() ? sorted.filter(searchFor(input.value)) : sorted;
    section.querySelector("output").value = `${count(matches.length)} of ${count(entries.length)}`;
    nothing.hidden = matches.length > 0;
    body.replaceChildren();
    section.querySelector(".scroll").scrollTop = 0;
    showRows(PAGE);
  };
  const sort = (position, ascends) => {
    order = [position, ascends];
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[position].setAttribute("aria-sort", ascends ? "ascending" : "descending");
    const { compare } = new Intl.Collator("en");
    const inOrder = (a, b) => {
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      return (ascends ? 1 : -1) * (typeof a === "string" ? compare(a, b) : a - b);
    };
    const { key } = columns[position];
    sorted = entries.toSorted((a, b) => inOrder(key(a), key(b)));
  };

  const headers = columns.map((column, position) => {
    const button = html("button", {}, column.title);
    button.addEventListener("click", () => {
      sort(position, order?.[0] === position ? !order[1] : Boolean(column.ascends));
      refill();
    });
    return html("th", { scope: "col", class: column.style }, button);
  });
  section.querySelector("thead tr").append(...headers);

  input.addEventListener("input", refill);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    body.querySelector("a")?.focus();
  });
  more.addEventListener("click", () => {
    const first = body.rows.length;
    showRows(first + PAGE);
    body.rows[first].querySelector("a").focus();
  });
  if (data.profile) sort(1, false);
  refill();
  return {
    save: () => ({ search: input.value, order, length: body.rows.length }),
    restore(state) {
      input.value = state.search;
      if (columns[state.order?.[0]]) sort(...state.order);
      refill();
      showRows(state.length);
    },
  };
}
