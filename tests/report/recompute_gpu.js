// Like recompute.js, for a GPU profile's page. Sections and columns are found by their titles.
(figures) => (report) => {
  const { all, one, sum, expect, quotes, expectNothingElse, faults } = figures("td.name, td.text, .subject, th, h3, .gpu");
  const { kernels, health, pc_samples: samples, code } = report;
  const ms = (nanoseconds) => nanoseconds !== null && nanoseconds * 1e-9;
  const known = (value) => value !== null && value;
  const section = (title) => all("section").find((node) => one("h2", node).textContent === title);
  const tables = (title) => all("table", section(title));
  const tally = (found, whole) => [found.total / whole, found.total, found.stalled, found.no_instruction];
  const expectRows = (table, items, values) => {
    if (table.tBodies[0].rows.length !== items.length) faults.push(`${table.parentElement.ariaLabel} has the wrong rows`);
    items.forEach((item, index) => expect(table.tBodies[0].rows[index], values(item)));
    const found = one("output", table.closest(".table"));
    if (found) expect(found, items.length, items.length);
  };

  const time = sum(kernels, (kernel) => kernel.total_ns);
  const facts = Object.fromEntries(all("dt").map((term) => [term.textContent, term.nextSibling]));
  const totals = { "Kernel time": ms(time), Dispatches: sum(kernels, (it) => it.dispatches), Kernels: kernels.length, Queues: report.queues, "PC samples": samples.total };
  Object.entries(totals).forEach(([label, value]) => expect(facts[label], value));
  facts.GPU.classList.add("gpu");
  const rank = (kernel) => kernels.indexOf(kernel) + 1;
  expectRows(tables("Kernels by time")[0], kernels, (it) => [
    rank(it), it.total_ns / time, ms(it.total_ns), it.dispatches, ...[it.median_ns, it.min_ns, it.max_ns].map(ms),
    known(it.vgprs), known(it.sgprs), it.lds_bytes, it.scratch_bytes,
  ]);

  quotes(one("p", section("GPU activity")), "no copies");
  expectRows(tables("GPU activity")[0], report.activity.gpus, ({ kernels_ns: busy, idle_ns: idle }) => [ms(busy + idle), busy / (busy + idle), idle / (busy + idle)]);

  const checks = ["duplicate_ids", "id_gaps", "overlaps", "ties", "non_positive_durations", "untimed"];
  expectRows(tables("Trace health")[0], checks, (check) => [health[check]]);
  for (const warning of [one(".alert"), one(".warning", section("Trace health"))]) expect(warning, health.duplicate_ids, health.non_positive_durations);

  const { locations } = report.spm[0];
  const engines = [...new Set(locations.map((it) => it.shader_engine))];
  expectRows(tables("SPM counters by location")[0], engines, (engine) => locations.filter((it) => it.shader_engine === engine).map((it) => it.sum));

  const [byKernel, reasons, instructions] = tables("PC samples");
  expectRows(byKernel, kernels.toSorted((a, b) => b.samples.total - a.samples.total), (it) => [rank(it), tally(it.samples, samples.total)]);
  expectRows(reasons, Object.values(samples.stall_reasons), (found) => [found / samples.stochastic, found]);
  expectRows(instructions, samples.instructions, (it) => [it.address, tally(it.samples, samples.total)]);

  const [functions, loops, ...trees] = tables("Code");
  const hotBytes = ({ tree }) => sum(tree.filter((node) => node.heat === "hot"), (node) => node.bytes);
  expectRows(functions, code.functions, (it) => [it.bytes, it.blocks, it.loops, it.samples.total / samples.total, hotBytes(it)]);
  const loopNodes = code.functions.flatMap(({ tree }) => tree.filter((node) => node.kind === "loop"));
  expectRows(loops, loopNodes.sort((a, b) => b.samples.total - a.samples.total), (it) => [it.address, it.bytes, tally(it.samples, samples.total)]);
  code.functions.forEach((it, index) => expectRows(trees[index], it.tree, (node) => node.blocks > 0 && [node.bytes, tally(node.samples, it.samples.total)]));
  expect(all("p", section("Code")).find((node) => node.textContent.startsWith("Hot blocks")), 0.9);
  expectNothingElse(document.body);
  return faults.slice(0, 20);
}
