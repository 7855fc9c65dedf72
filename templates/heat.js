// The address space before and after, as two grids on one logarithmic scale.

const { cell_bytes: cellBytes, old_code: oldCode, new_code: newCode } = data.heat_map;

// Where nothing ran, the function with the most bytes is named.
function occupantOf({ address }) {
  const overlap = (code) => Math.max(0, Math.min(code.address + code.size, address + cellBytes) - Math.max(code.address, address));
  const sizes = entries.map((entry) => (entry.owner ? entry.parts : codeOf(entry)).reduce((sum, code) => sum + overlap(code), 0));
  return entries[sizes.indexOf(largest(sizes, 1))];
}

function describeCell(cell) {
  const opening = `From ${hex(cell.address)} to ${hex(cell.address + cellBytes - 1)}: `;
  if (!cell.hottest) {
    const entry = occupantOf(cell);
    const isOldBody = cell.time === "after" && cell.region === oldCode && !entry?.whyLeft;
    return [opening, "no count above 0.", entry && [` It holds ${isOldBody ? "old " : ""}code of `, functionLink(entry), "."]];
  }
  const entry = entryAt.get(cell.hottest.function);
  const share = percent(cell.hottest.share);
  return [
    `${opening}${percent(cell.share)} of execution. The hottest function here is `,
    functionLink(entry),
    entry.whyLeft ? `, left alone, with ${share} (its share, spread evenly).` : `, with ${withSource(share, entry.source)}.`,
  ];
}

function drawMap(time, color) {
  const COLUMNS = 64;
  const map = html("div", { class: "map", id: `map-${time}`, tabindex: 0, role: "group", "aria-label": `Heat map, ${time}` });
  const readout = html("p", { class: "readout", id: `readout-${time}`, "aria-live": "polite" });
  const cells = [];
  const regions = [[oldCode, "Original code"], [newCode, "New code: hot, then warm, then cold"]];
  map.append(html("h3", {}, capitalized(time)));
  for (const [region, label] of time === "before" ? regions.slice(0, 1) : regions) {
    if (region[time].length === 0) continue;
    const grid = html("div", { class: "cells" });
    region[time].forEach((share, position) => {
      const node = grid.appendChild(html("i", share > 0 ? { style: `background:${color(share)}` } : {}));
      const [address, hottest] = [region.address + position * cellBytes, region[`hottest_${time}`][position]];
      const index = cells.push({ node, share, hottest, region, time, address }) - 1;
      node.addEventListener("pointerenter", () => isPinned || select(index, false));
      node.addEventListener("click", () => select(index, !isPinned || index !== current));
    });
    map.append(html("p", {}, label), grid);
  }

  let current = cells.reduce((best, cell, index) => (cell.share > cells[best].share ? index : best), 0);
  let isPinned = false;
  const select = (index, pins) => {
    if (!cells[index]) return;
    cells[current].node.classList.remove("current");
    [current, isPinned] = [index, pins];
    cells[index].node.classList.add("current");
    map.classList.toggle("pinned", isPinned);
    readout.replaceChildren();
    fill(readout, {}, [isPinned && [tag("pinned"), " "], describeCell(cells[index])]);
  };
  map.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    select(current, !isPinned);
  });
  followKeys(map, cells.length, COLUMNS, () => current, (index) => select(index, isPinned));
  select(current, false);
  return {
    node: html("div", {}, map, readout),
    // Gives whether the map has that address.
    pin(address) {
      const index = cells.findIndex((cell) => holds({ address: cell.address, size: cellBytes }, address));
      select(index < 0 ? current : index, index >= 0);
      return index >= 0;
    },
    save: () => [current, isPinned],
    restore: (state) => select(...state),
  };
}

function describeAddress(address, isOnMap) {
  const isHere = (code) => code && holds(code, address);
  const entry = entries.find((entry) => (entry.owner ? entry.parts : codeOf(entry)).some(isHere));
  if (!entry && isOnMap) return `${hex(address)} is in no function that was optimized or left alone.`;
  if (!entry) return `${hex(address)} is outside the code. Give an address as objdump shows it, without the load address.`;
  const kind = entry.fragments.find(isHere)?.kind;
  const place = kind ? `the new ${kind} fragment` : isHere(entry.parts[0]) ? "the original code" : "the compiler's cold fragment";
  const block = entry.listing && blocksOf(entry).find((block) => isHere(block.before) || isHere(block.after));
  return [
    `${hex(address)} is in ${place} of `,
    functionLink(entry),
    block && [", in ", html("a", { href: linkToBlock(entry, block.number) }, `block ${block.number}`)],
    entry.whyLeft ? ", which was left alone." : ".",
  ];
}

function drawHeatMap(section) {
  const FAINTEST = 1e-5;
  const hottest = largest([oldCode.before, oldCode.after, newCode.after].flat(), 2 * FAINTEST);
  section.querySelector("#hottest-cell").textContent = percent(hottest);
  const color = (share) => {
    const level = 2 * Math.max(0, Math.log(share / FAINTEST) / Math.log(hottest / FAINTEST));
    const [from, to, part] = level < 1 ? ["low", "middle", level] : ["middle", "high", level - 1];
    return `color-mix(in oklab, var(--heat-${from}), var(--heat-${to}) ${Math.min(100, 100 * part).toFixed(0)}%)`;
  };
  const maps = ["before", "after"].map((time) => drawMap(time, color));
  section.querySelector(".maps").append(...maps.map((map) => map.node));

  const [input, answer] = ["#address", "#whereabouts"].map((selector) => section.querySelector(selector));
  const lookUp = () => {
    const text = input.value.trim();
    const address = parsedAddress(text);
    const isOnMap = maps.filter((map) => map.pin(address)).length > 0;
    answer.replaceChildren();
    if (text) fill(answer, {}, [Number.isNaN(address) ? "Give the address in hexadecimal." : describeAddress(address, isOnMap)]);
  };
  input.addEventListener("input", lookUp);
  return {
    save: () => ({ address: input.value, maps: maps.map((map) => map.save()) }),
    restore(state) {
      input.value = state.address;
      lookUp();
      maps.forEach((map, index) => map.restore(state.maps[index]));
    },
  };
}
