// The address space before and after, as two grids on one logarithmic scale.

function drawHeatMap(section) {
  const COLUMNS = 64;
  const FAINTEST = 1e-5;
  const { cell_bytes: cellBytes, old_code: oldCode, new_code: newCode } = data.heat_map;
  const hottest = largest([oldCode.before, oldCode.after, newCode.after].flat(), 2 * FAINTEST);
  section.querySelector("#hottest-cell").textContent = percent(hottest);

  const color = (share) => {
    const level = 2 * Math.max(0, Math.log(share / FAINTEST) / Math.log(hottest / FAINTEST));
    const [from, to, part] = level < 1 ? ["low", "middle", level] : ["middle", "high", level - 1];
    return `color-mix(in oklab, var(--heat-${from}), var(--heat-${to}) ${Math.min(100, 100 * part).toFixed(0)}%)`;
  };

  const describe = ({ address, share, region, time }) => {
    const overlaps = (code) => code.address < address + cellBytes && address < code.address + code.size;
    const holds = (entry) => (region === newCode ? entry.fragments.some(overlaps) : time === "before" && overlaps(entry));
    const entry = share > 0 && functions.find(holds);
    const name = entry && (entry.name.length > 90 ? `${entry.name.slice(0, 90)}…` : entry.name);
    section.querySelector(".readout").replaceChildren(
      `${capitalized(time)}, at ${hex(address)}: ${percent(share)} of execution.`,
      ...(entry ? [" The hottest function here is ", html("a", { href: linkTo(entry) }, name), "."] : []),
    );
  };

  for (const time of ["before", "after"]) {
    const map = html("div", { class: "map", tabindex: 0, role: "group", "aria-label": `Heat map, ${time}` });
    map.append(html("h3", {}, capitalized(time)));
    const cells = [];
    let current = 0;
    const select = (index) => {
      section.querySelector(".current")?.classList.remove("current");
      current = index;
      cells[index].node.classList.add("current");
      describe(cells[index]);
    };
    const regions = [[oldCode, "Original code"], [newCode, "New code: hot, then warm, then cold"]];
    for (const [region, label] of time === "before" ? regions.slice(0, 1) : regions) {
      if (region[time].length === 0) continue;
      const grid = html("div", { class: "cells" });
      region[time].forEach((share, position) => {
        const node = html("i", share > 0 ? { style: `background:${color(share)}` } : {});
        const index = cells.push({ node, share, region, time, address: region.address + position * cellBytes }) - 1;
        node.addEventListener("pointerenter", () => select(index));
        grid.append(node);
      });
      map.append(html("p", {}, label), grid);
    }
    if (cells.length === 0) continue;
    current = cells.reduce((best, cell, index) => (cell.share > cells[best].share ? index : best), 0);
    map.addEventListener("focus", () => select(current));
    followKeys(map, cells.length, COLUMNS, () => current, select);
    section.querySelector(".maps").append(map);
  }
}

document.querySelectorAll("#heat").forEach(drawHeatMap);
