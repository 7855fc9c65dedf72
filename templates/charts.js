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
    readout.textContent = `${counted(candidate.blocks, "block")} hot, in about ${counted(candidate.bytes, "byte")}: ${scores}.`;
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

function orderChart(entry, blocks, orders, width) {
  // More arcs than this are a grey haze, and slow to draw.
  const MOST_ARCS = 300;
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

  // A large function has thousands of blocks, so all of one kind are one path.
  const addPaths = (style, members, outline) => {
    for (const kind of new Set(members.map((block) => block.kind))) {
      chart.append(svg("path", { class: `${style} ${kind}`, d: members.filter((block) => block.kind === kind).map(outline).join("") }));
    }
  };
  const [from, to] = [rows.before + ROW, rows.after];
  const middle = (from + to) / 2;
  addPaths("ribbon", orders.after.filter((block) => block.count > 0 && block.before), (block) => {
    const [[a, b], [c, d]] = [spans.before.get(block.number), spans.after.get(block.number)];
    return `M${a} ${from}C${a} ${middle} ${c} ${middle} ${c} ${to}H${d}C${d} ${middle} ${b} ${middle} ${b} ${from}z`;
  });
  let hasHiddenArcs = false;
  for (const [time, order] of Object.entries(orders)) {
    addPaths("block", order, (block) => {
      const [start, end] = spans[time].get(block.number);
      return `M${start} ${rows[time]}H${end - (end - start > 4)}v${ROW}H${start}z`;
    });
    for (const { number } of order) {
      const [start, end] = spans[time].get(number);
      if (end - start <= 4 + 7 * String(number).length) continue;
      chart.append(svg("text", { class: "numeral", x: (start + end) / 2, y: rows[time] + 15, "text-anchor": "middle" }, `${number}`));
    }
    const isArc = (jump) => jump[time] && jump.count > 0 && spans[time].has(jump.to);
    const arcs = order.flatMap((block) => block.jumps.filter(isArc).map((jump) => ({ from: block.number, ...jump })));
    hasHiddenArcs ||= arcs.length > MOST_ARCS;
    const [base, direction] = time === "before" ? [rows.before, -1] : [rows.after + ROW, 1];
    for (const arc of arcs.sort((a, b) => b.count - a.count).slice(0, MOST_ARCS)) {
      const [end, target] = [spans[time].get(arc.from)[1], spans[time].get(arc.to)[0]];
      const peak = base + direction * (10 + 78 * Math.sqrt(Math.abs(target - end) / width));
      const weight = 0.25 + 4 * Math.sqrt(arc.count / hottest);
      chart.append(svg("path", { class: `arc ${entry.source}`, "stroke-width": weight, d: `M${end} ${base}C${end} ${peak} ${target} ${peak} ${target} ${base}` }));
    }
  }
  if (hasHiddenArcs) chart.append(svg("text", { x: width, y: 12, "text-anchor": "end" }, `Each order shows its ${MOST_ARCS} thickest arcs`));

  const blockUnder = (event) => {
    const frame = chart.getBoundingClientRect();
    const [x, y] = [event.clientX - frame.left, event.clientY - frame.top];
    const time = Object.keys(rows).find((time) => rows[time] <= y && y < rows[time] + ROW);
    return orders[time]?.find((block) => spans[time].get(block.number)[0] <= x && x < spans[time].get(block.number)[1]);
  };
  const pointed = chart.appendChild(svg("text", { x: width, y: rows.after + ROW + ARCS - 4, "text-anchor": "end" }));
  chart.addEventListener("pointermove", (event) => {
    const block = blockUnder(event);
    pointed.textContent = block ? [`Block ${block.number}`, blockCount(block)].filter(Boolean).join(", ") : "";
  });
  chart.addEventListener("click", (event) => {
    const block = blockUnder(event);
    if (block) go(linkToBlock(entry, block.number));
  });
  chart.append(
    svg("text", { class: "strong", x: 0, y: 12 }, "Old order"),
    svg("text", { class: "strong", x: 0, y: rows.after + ROW + ARCS - 4 }, "New order"),
  );
  return chart;
}
