"use strict";

// Sorting and searching are added here, so that the page reads the same without scripts.
for (const frame of document.querySelectorAll(".ranked")) {
  const body = frame.querySelector("tbody");
  const rows = [...body.rows];
  const headers = [...frame.querySelectorAll("th")];

  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    header.append(button);
    const isNumber = header.classList.contains("number");
    const key = (row) => row.cells[column][isNumber ? "dataset" : "textContent"];

    button.addEventListener("click", () => {
      const before = header.getAttribute("aria-sort");
      const descending = before ? before === "ascending" : isNumber;
      const sign = descending ? -1 : 1;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", descending ? "descending" : "ascending");
      const compare = (a, b) => {
        if (!isNumber) return sign * a.localeCompare(b);
        // Absent values go last in both directions.
        if (!a.value || !b.value) return !a.value - !b.value;
        return sign * (a.value - b.value);
      };
      for (const row of [...rows].sort((a, b) => compare(key(a), key(b)))) body.append(row);
    });
  });

  const search = frame.querySelector(".search");
  if (!search) continue;
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
  const input = search.querySelector("input");
  const filter = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    rows.forEach((row, index) => (row.hidden = !words.every((word) => texts[index].includes(word))));
    search.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  };
  input.addEventListener("input", filter);
  filter();
  search.hidden = false;
}
