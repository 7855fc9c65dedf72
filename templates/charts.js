// A function's two pictures: the scores of its candidate splits, and its blocks in both orders.

const SERIES = [["local", "LocalScore"], ["cover", "CoverCallScore"], ["sum", "Sum"]];

// Losses are often thousands of times the gains, so the axis is linear near zero and logarithmic beyond.
function scoreAxis(candidates, top, bottom) {
  const values = candidates.flatMap((candidate) => SERIES.map(([key]) => candidate[key]));
  const [high, low] = [largest(values), -largest(values.map((value) => -value))];
  const reach = Math.max(high, -low) || 1;
  const knee = Math.max(largest(candidates.map((candidate) => candidate.sum)) / 4 || high / 4, reach / 1e5);
  const warp = (value) => Math.asinh(value / knee);
  const y = (value) => top + ((warp(high) - warp(value)) / (warp(high) - warp(low) || 1)) * (bottom - top);
  const ticks = [0];
  for (const factor of [1, 3]) {
    for (let power = Math.floor(Math.log10(reach)); 10 ** power > knee / 100; power--) {
      for (const value of [factor * 10 ** power, -factor * 10 ** power]) {
        if (low <= value && value <= high && ticks.every((tick) => Math.abs(y(tick) - y(value)) > 24)) ticks.push(value);
      }
    }
  }
  return { y, ticks };
}

function scoreChart(candidates, width, readout) {
  const [left, right, top, bottom] = [52, width - 12, 28, 250];
  const { y, ticks } = scoreAxis(candidates, top, bottom);
  const [first, last] = [candidates[0].blocks, candidates.at(-1).blocks];
  const x = (blocks) => left + 8 + ((blocks - first) / (last - first)) * (right - left - 16);
  const chart = svg("svg", { width, height: bottom + 44, tabindex: 0, role: "img", "aria-label": "Scores of the candidate splits" });

  for (const tick of ticks) {
    chart.append(
      svg("line", { class: tick ? "rule" : "zero", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, signed(tick)),
    );
  }
  const rough = Math.max(1, (last - first) / (width / 90));
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  for (let blocks = Math.ceil(first / step) * step; blocks <= last; blocks += step) {
    chart.append(svg("text", { x: x(blocks), y: bottom + 20, "text-anchor": "middle" }, count(blocks)));
  }
  chart.append(svg("text", { x: (left + right) / 2, y: bottom + 40, "text-anchor": "middle" }, "Blocks kept hot"));

  // The sum often hides one of its terms, so it is drawn first and widest.
  for (const [key] of SERIES.toReversed()) {
    const points = candidates.map((candidate) => [x(candidate.blocks), y(candidate[key])]);
    chart.append(svg("polyline", { class: `series ${key}`, points: points.join(" ") }));
    if (points.length > width / 14) continue;
    chart.append(...points.map(([cx, cy]) => svg("circle", { class: `point ${key}`, cx, cy, r: 2.5 })));
  }
  let current = Math.max(0, candidates.findIndex((candidate) => candidate.isChosen));
  if (candidates[current].isChosen) {
    const [cx, cy] = [x(candidates[current].blocks), y(candidates[current].sum)];
    chart.append(
      svg("line", { class: "chosen", x1: cx, x2: cx, y1: 18, y2: cy - 7 }),
      svg("circle", { class: "chosen", cx, cy, r: 7 }),
      svg("text", { class: "chosen", x: Math.min(cx, width - 26), y: 12, "text-anchor": "middle" }, "Chosen"),
    );
  }

  const cursor = chart.appendChild(svg("line", { class: "cursor", y1: top, y2: bottom }));
  const select = (index) => {
    const candidate = candidates[(current = index)];
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(candidate.blocks));
    const scores = SERIES.map(([key, title]) => `${title} ${signed(candidate[key])}`).join(", ");
    readout.textContent = `${counted(candidate.blocks, "block")} hot, in ${counted(candidate.bytes, "byte")}: ${scores}.`;
  };
  chart.addEventListener("pointermove", (event) => {
    const distance = (candidate) => Math.abs(x(candidate.blocks) - event.clientX + chart.getBoundingClientRect().left);
    const distances = candidates.map(distance);
    select(distances.reduce((best, found, index) => (found < distances[best] ? index : best), 0));
  });
  followKeys(chart, candidates.length, 0, () => current, select);
  select(current);
  return chart;
}

function orderChart(blocks, orders, width, openBlock) {
  const [ARCS, ROW, BETWEEN, GAP] = [84, 22, 64, 10];
  const rows = { before: ARCS, after: ARCS + ROW + BETWEEN };
  const chart = svg("svg", { width, height: rows.after + ROW + ARCS, role: "img", "aria-label": "Blocks in their old and new order" });
  const hottest = largest(blocks.flatMap((block) => block.jumps.map((jump) => jump.count)), 1);

  // A gap marks where one fragment ends and the next begins.
  const startsAnew = (time, order, position) => {
    const [previous, block] = [order[position - 1], order[position]];
    if (!previous) return false;
    if (time === "after") return previous.fragment !== block.fragment;
    return Math.abs(previous.before.address + previous.before.size - block.before.address) > 4096;
  };
  const scaleOf = ([time, order]) => {
    const gaps = order.filter((_, position) => startsAnew(time, order, position)).length;
    return Math.max(width / 2, width - gaps * GAP) / order.reduce((sum, block) => sum + block[time].size, 1e-9);
  };
  const scale = Math.min(...Object.entries(orders).map(scaleOf));
  const spans = { before: new Map(), after: new Map() };
  for (const [time, order] of Object.entries(orders)) {
    let x = 0;
    order.forEach((block, position) => {
      if (startsAnew(time, order, position)) x += GAP;
      spans[time].set(block.number, [x, (x += block[time].size * scale)]);
    });
  }

  const [from, to] = [rows.before + ROW, rows.after];
  const middle = (from + to) / 2;
  for (const block of orders.after.filter((block) => block.count > 0 && block.before)) {
    const [[a, b], [c, d]] = [spans.before.get(block.number), spans.after.get(block.number)];
    const path = `M${a} ${from}C${a} ${middle} ${c} ${middle} ${c} ${to}H${d}C${d} ${middle} ${b} ${middle} ${b} ${from}z`;
    chart.append(svg("path", { class: `ribbon ${block.kind}`, d: path }));
  }
  for (const [time, order] of Object.entries(orders)) {
    const [base, direction] = time === "before" ? [rows.before, -1] : [rows.after + ROW, 1];
    for (const block of order) {
      const [start, end] = spans[time].get(block.number);
      const size = end - start;
      const box = svg("rect", { class: `block ${block.kind}`, x: start, y: rows[time], width: size - (size > 4), height: ROW });
      box.append(svg("title", {}, `Block ${block.number}, count ${count(block.count)}`));
      box.addEventListener("click", () => openBlock(block.number));
      chart.append(box);
      if (size > 4 + 7 * String(block.number).length) {
        chart.append(svg("text", { class: "numeral", x: (start + end) / 2, y: rows[time] + 15, "text-anchor": "middle" }, `${block.number}`));
      }
      for (const jump of block.jumps.filter((jump) => jump[time] && jump.count > 0 && spans[time].has(jump.to))) {
        const target = spans[time].get(jump.to)[0];
        const peak = base + direction * (10 + 78 * Math.sqrt(Math.abs(target - end) / width));
        const weight = 0.25 + 4 * Math.sqrt(jump.count / hottest);
        chart.append(svg("path", { class: "arc", "stroke-width": weight, d: `M${end} ${base}C${end} ${peak} ${target} ${peak} ${target} ${base}` }));
      }
    }
  }
  chart.append(
    svg("text", { class: "strong", x: 0, y: 12 }, "Old order"),
    svg("text", { class: "strong", x: 0, y: rows.after + ROW + ARCS - 4 }, "New order"),
  );
  return chart;
}
