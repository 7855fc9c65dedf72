// The table of functions. There may be tens of thousands, so only the first rows that match are in the page.

function drawFunctionTable(section) {
  const PAGE = 100;
  const newSize = (entry) => entry.bytes.hot + entry.bytes.warm + entry.bytes.cold;
  const takenChange = (entry) => (entry.takenBefore ? entry.takenAfter / entry.takenBefore - 1 : 0);
  const topShare = functions[0]?.share || 1;

  const nameLink = (entry) =>
    html("a", { href: linkTo(entry), class: entry.listing ? "has-code" : "" }, breakable(entry.name));
  const splitBar = (entry) => {
    const parts = Object.entries(entry.bytes).filter(([, size]) => size > 0);
    const text = parts.map(([kind, size]) => `${counted(size, "byte")} ${kind}`).join(", ");
    const bars = parts.map(([kind, size]) => html("i", { class: kind, style: `flex:${size}` }));
    return html("div", { class: "split", role: "img", "aria-label": text, title: text }, bars);
  };
  const shownChange = (entry) =>
    entry.takenBefore ? `${signed(Math.round(100 * takenChange(entry)))}%` : entry.takenAfter ? "new" : "–";
  const bytesColumn = (kind) => ({
    title: `${capitalized(kind)} bytes`,
    style: "number optional",
    key: (entry) => entry.bytes[kind],
  });
  const columns = [
    { title: "Function", style: "name", key: (entry) => entry.name, show: nameLink, ascends: true },
    { title: "Profile", style: "number", key: (entry) => -entry.rank, show: (entry) => percent(entry.share), hasBar: true },
    { title: "Split", style: "text", key: (entry) => entry.bytes.hot / newSize(entry), show: splitBar },
    ...["hot", "warm", "cold"].map(bytesColumn),
    { title: "Calls", style: "number wide-only", key: (entry) => entry.calls, show: (entry) => brief(entry.calls) },
    { title: "Taken branches", style: "number wide-only", key: takenChange, show: shownChange, ascends: true },
  ];

  const cell = (entry, column) => {
    const attributes = column.hasBar
      ? { class: `${column.style} bar`, style: `--amount:${entry.share / topShare}` }
      : { class: column.style };
    return html("td", attributes, column.show ? column.show(entry) : count(column.key(entry)));
  };
  const [input, body, more] = ["input", "tbody", "#more-functions"].map((selector) => section.querySelector(selector));
  let sorted = functions;
  let matches = [];
  let texts;

  const addRows = () => {
    const entries = matches.slice(body.rows.length, body.rows.length + PAGE);
    body.append(...entries.map((entry) => html("tr", {}, columns.map((column) => cell(entry, column)))));
    more.hidden = body.rows.length === matches.length;
    more.textContent = `Show ${Math.min(PAGE, matches.length - body.rows.length)} more`;
  };
  const refill = () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) texts ??= functions.map((entry) => `${entry.name} ${entry.symbol}`.toLowerCase());
    matches = sorted.filter((entry) => words.every((word) => texts[entry.rank].includes(word)));
    section.querySelector("output").value = `${count(matches.length)} of ${count(functions.length)}`;
    body.replaceChildren();
    section.querySelector(".scroll").scrollTop = 0;
    addRows();
  };

  const headers = columns.map((column) => {
    const button = html("button", {}, column.title);
    const header = html("th", { scope: "col", class: column.style }, button);
    button.addEventListener("click", () => {
      const before = header.getAttribute("aria-sort");
      const ascends = before ? before === "descending" : column.ascends;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", ascends ? "ascending" : "descending");
      const compare = column.style === "name" ? new Intl.Collator("en").compare : (a, b) => a - b;
      sorted = functions.toSorted((a, b) => (ascends ? 1 : -1) * compare(column.key(a), column.key(b)));
      refill();
    });
    return header;
  });
  headers[1].setAttribute("aria-sort", "descending");
  section.querySelector("thead tr").append(...headers);

  input.addEventListener("input", refill);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    body.querySelector("a")?.focus();
  });
  more.addEventListener("click", () => {
    const first = body.rows.length;
    addRows();
    body.rows[first].querySelector("a").focus();
  });
  refill();
}

drawFunctionTable(document.getElementById("functions"));
