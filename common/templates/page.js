"use strict";

// Has what `capture` gives stored when the reader leaves. Gives that back after a reload, or a return through the history.
function keepAcrossReloads(name, capture) {
  const key = `${location.pathname} ${name}`;
  try {
    const storage = sessionStorage;
    addEventListener("pagehide", () => storage.setItem(key, JSON.stringify(capture())));
    return performance.getEntriesByType("navigation")[0].type === "navigate" ? null : JSON.parse(storage.getItem(key));
  } catch {
    // The browser is set to store nothing.
    return null;
  }
}

// Some browsers would empty a search box.
addEventListener("keydown", (event) => event.key === "Escape" && event.target.type === "search" && event.preventDefault());

// Sorting and searching are added here, so that the page reads the same without scripts.
document.querySelectorAll(".ranked").forEach((frame, number) => {
  const body = frame.querySelector("tbody");
  const rows = [...body.rows];
  const headers = [...frame.querySelectorAll("th")];
  const search = frame.querySelector(".search");
  const input = search?.querySelector("input");
  let order = null;
  const saved = keepAcrossReloads(`table ${number}`, () => ({ order, search: input?.value }));

  const isNumber = (column) => headers[column].classList.contains("number");
  const sort = (column, descending) => {
    order = [column, descending];
    const sign = descending ? -1 : 1;
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
    const compare = (a, b) => {
      if (!isNumber(column)) return sign * a.textContent.localeCompare(b.textContent);
      // Absent values go last in both directions.
      if (!a.dataset.value || !b.dataset.value) return !a.dataset.value - !b.dataset.value;
      return sign * (a.dataset.value - b.dataset.value);
    };
    for (const row of rows.toSorted((a, b) => compare(a.cells[column], b.cells[column]))) body.append(row);
  };
  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    button.addEventListener("click", () => sort(column, order?.[0] === column ? !order[1] : isNumber(column)));
  });
  if (headers[saved?.order?.[0]]) sort(...saved.order);

  if (!search) return;
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
  const filter = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    rows.forEach((row, index) => (row.hidden = !words.every((word) => texts[index].includes(word))));
    search.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  };
  input.addEventListener("input", filter);
  input.value = saved?.search ?? "";
  filter();
  search.hidden = false;
});
