// Runs in a report's page, and is given the same run's JSON. Gives the figures on the page that don't follow from that, and
// those that it has no rule for. Names, code and the charts' own scales are no figures.
(figures) => (report) => {
  const { all, one, sum, expect, says, quotes, expectNothingElse, faults } = figures("h1, .subject, .name, .symbol, code, svg, pre > div:not(.jump)");
  const { summary, heat_map: map, functions, left_alone: leftAlone } = report;
  const entries = [...functions, ...leftAlone];
  const hasUnit = report.profile.kind === "counts";
  const isSampled = report.profile.kind === "timer_samples";
  const linkTo = (entry) => `#function-${entry.address.toString(16)}`;

  const change = ({ before, after }) => before !== 0 && after !== before && after / before - 1;
  const bytesOf = (entry, kind) => sum(entry.fragments.filter((it) => it.kind === kind), (it) => it.size);
  const owners = functions.filter((entry) => entry.shares_copy_of === null);
  const guessed = functions.filter((entry) => entry.count_source === "guessed");
  const inferred = functions.filter((entry) => entry.count_source === "inferred");
  const guessedShare = sum(guessed, (entry) => entry.execution_share);

  function checkVerdict() {
    expect(one(".verdict"), sum(functions, (it) => it.profile_share), functions.length, summary.functions_total, guessedShare >= 0.01 && guessedShare);
    says(one(".verdict"), "itself a guess", guessedShare >= 0.01);
    const sure = functions.filter((entry) => entry.count_source !== "guessed");
    const [before, after] = ["before", "after"].map((time) => sum(sure, (it) => it.taken_branches[time]));
    const both = (pair) => [change(pair), pair.before, pair.after];
    const measures = all(".measure");
    expect(measures[0], hasUnit ? both({ before, after }) : both({ before: 1, after: after / before }));
    says(measures[0], "overstate", isSampled);
    expect(measures[1], both(summary.cache_lines), 64, 0.99);
    expect(measures[2], both(summary.pages), 4096, 0.99);
    expect(measures[3], both(summary.file_bytes));

    const notes = all("#advice .warning");
    report.advice.forEach((advice, index) => {
      quotes(notes[index], `${advice.title}. ${advice.text}`);
      const title = one("strong", notes[index]);
      if (advice.kind === "guessed_counts") expect(title, guessedShare, guessed.length);
      if (advice.kind === "stale_profile") expect(title, summary.profile_stale);
      if (advice.kind === "left_alone") expect(title, sum(leftAlone, (it) => it.profile_share), leftAlone.length);
      advice.functions.forEach((named, position) => {
        const entry = entries.find((entry) => entry.address === named.address);
        expect(one(`a[href="${linkTo(entry)}"]`, all("li", notes[index])[position]).parentElement, entry.reason ? entry.profile_share : entry.execution_share);
      });
    });
    report.warnings.forEach((warning, index) => quotes(all(".printed")[index], warning));
    says(one("#advice"), "found nothing", report.advice.length + report.warnings.length === 0);

    const sizes = ["hot", "warm", "cold"].map((kind) => sum(owners, (entry) => bytesOf(entry, kind)));
    const { static_relocations: relocations, debug_information: debug } = summary.file_growth;
    const code = sum(sizes, Number);
    const growth = summary.file_bytes.after - summary.file_bytes.before;
    expect(one("#account"), functions.length, sizes, inferred.length > 0 && [inferred.length, sum(inferred, (it) => it.execution_share)],
      guessed.length > 0 && [guessed.length, guessedShare], leftAlone.length > 0 && leftAlone.length,
      summary.functions_total - entries.length, summary.unseen_bytes, Math.abs(growth), [relocations, code, debug, growth - relocations - code - debug].filter(Boolean));
    says(one("#account"), "shrank", growth < 0);
  }

  function checkHeat() {
    expect(one("#heat-intro"), map.cell_bytes);
    expect(one(".scale"), 1e-5, Math.max(...map.old_code.before, ...map.old_code.after, ...map.new_code.after));
    for (const [time, regions] of [["before", [map.old_code]], ["after", [map.old_code, map.new_code]]]) {
      const [readout, grids] = [one(`#readout-${time}`), all(`#map-${time} .cells`)];
      regions.forEach((region, number) => region[time].forEach((share, index) => {
        grids[number].children[index].dispatchEvent(new PointerEvent("pointerenter"));
        const hottest = region[`hottest_${time}`][index];
        const start = region.address + index * map.cell_bytes;
        expect(readout, start, start + map.cell_bytes - 1, hottest ? [share, hottest.share] : 0);
        if (!hottest) return;
        const entry = entries.find((entry) => entry.address === hottest.function);
        if (one("a", readout)?.hash !== linkTo(entry)) faults.push(`"${readout.textContent}" is not of ${entry.name}`);
        for (const source of ["guessed", "inferred"]) says(readout, `(${source})`, entry.count_source === source);
      }));
    }
  }

  function checkTables() {
    const withCode = functions.filter((entry) => entry.code);
    if (withCode.length < functions.length) expect(one("#limit"), withCode.length, sum(withCode, (it) => it.profile_share));
    const more = one("#more-functions");
    expect(more, Math.min(100, Math.max(0, entries.length - 100)));
    while (!more.hidden) more.click();
    expect(more, 0);
    expect(one("#functions output"), entries.length, entries.length);
    const titles = all("#functions th").map((header) => header.textContent);
    says(one("#functions thead"), "Calls", hasUnit);
    says(one("#share-caveat"), "total includes guesses", guessedShare >= 0.01);
    const rows = all("#functions tbody tr");
    const rowEntries = rows.map((row) => entries.find((entry) => linkTo(entry) === one("a", row).hash));
    const ranks = rowEntries.map((entry) => Math.fround(isSampled ? entry.profile_share : entry.execution_share));
    if (new Set(rowEntries).size !== entries.length || ranks.some((rank, index) => rank > ranks[index - 1])) faults.push("the rows are out of order");
    rows.forEach((row, index) => {
      const entry = rowEntries[index];
      const cell = (title) => row.cells[titles.indexOf(title)];
      expect(cell("Execution"), entry.execution_share > 0 && entry.execution_share);
      says(cell("Execution"), "≈", entry.execution_share > 0 && (entry.count_source !== "counted" || guessedShare >= 0.01));
      expect(cell("Profile"), entry.profile_share > 0 && entry.profile_share);
      says(cell("Counts"), entry.reason ? "left alone" : entry.count_source ?? "folded");
      if (entry.reason) return;
      for (const kind of ["Hot", "Warm", "Cold"]) expect(cell(`${kind} bytes`), bytesOf(entry, kind.toLowerCase()));
      expect(cell("Taken branches"), entry.count_source !== "guessed" && change(entry.taken_branches));
      if (!hasUnit) return;
      expect(cell("Calls"), entry.calls);
      says(cell("Calls"), "≈", entry.calls_source !== "counted");
    });
    all("#left-alone tbody tr").forEach((row, index) => expect(row, leftAlone[index].profile_share > 0 && leftAlone[index].profile_share, leftAlone[index].size));
  }

  function checkFacts(entry) {
    const fact = (label) => all("#function dt").find((term) => term.textContent === label)?.nextSibling;
    expect(fact("Share of the profile"), entry.profile_share > 0 && entry.profile_share);
    if (!entry.shares_copy_of) expect(fact("Share of execution"), entry.execution_share > 0 && entry.execution_share);
    const blocksIn = (part) => entry.code.blocks.filter(({ old }) => old && old.address >= part.address && old.address < part.address + part.size);
    expect(one("#function table"), entry.parts.map((part) => [part.address, part.size, Boolean(entry.code) && blocksIn(part).length]),
      (entry.fragments ?? []).map((it) => [it.address, it.size, it.blocks]));
    if (entry.reason) return says(one("#left-note"), entry.explanation);
    expect(fact("Calls"), hasUnit && entry.calls);
    says(fact("Calls"), hasUnit ? entry.calls_source : "Unknown");
    if (entry.shares_copy_of) return says(one("#folded-note"), "folded");
    const isGuessed = entry.count_source === "guessed";
    const taken = entry.taken_branches;
    expect(fact("Taken branches"), hasUnit ? [taken.before, taken.after] : !isGuessed && change(taken));
    says(fact("Taken branches"), isGuessed ? "Unknown" : entry.count_source);
    says(one("#source-note"), "guesses", isGuessed);
    says(one("#caveat"), "overstate", isSampled);
    const sharers = functions.filter((other) => other.shares_copy_of === entry.name);
    if (sharers.length > 0) expect(one("#sharers"), sharers.length);
  }

  function checkSplit(entry) {
    const { candidates } = entry;
    const reason = one("#split-reason");
    if (!entry.code) return expect(reason, !["no_records", "split_scores_best"].includes(entry.split_reason) && 0);
    const whole = candidates.at(-1);
    const chosen = candidates.find((candidate) => candidate.index === entry.split_index);
    const ran = entry.code.new_order.filter((number) => number === 0 || entry.code.blocks[number].count > 0).length;
    const cause = entry.split_reason === "no_records" ? "no record" : ran < 3 ? "under three" : candidates.length === 1 ? "no place to split"
      : chosen === whole ? "no split gains" : "is the best";
    for (const words of ["no record", "under three", "no place to split", "no split gains", "is the best"]) says(reason, words, words === cause);
    const gains = (candidate) => {
      const differences = ["local_score", "cover_call_score"].map((key) => candidate[key] - whole[key]);
      const [local, cover] = differences.map((it) => (Math.abs(it) > 1e-13 * (whole.local_score + whole.cover_call_score) ? it : 0));
      return [local, cover, local + cover];
    };
    if (cause === "is the best") expect(reason, chosen.index + 1, ran, 0, whole.hot_bytes - chosen.hot_bytes, gains(chosen), candidates.length - 1);
    else expect(reason, cause !== "no record" && 0);
    if (candidates.length < 2) return;
    const row = (candidate) => [candidate.index + 1, candidate.hot_bytes, ...gains(candidate)];
    expect(one("#function .readout"), row(chosen));
    expect(one("#function summary"), candidates.length);
    says(one("#function summary"), "the last is not to split");
    all("#function details tbody tr").forEach((node, index) => expect(node, row(candidates[index])));
    const [estimate, written] = [chosen.hot_bytes, entry.fragments[0].size];
    const inBlocks = sum(entry.code.blocks.filter((block) => block.fragment === 0), (block) => block.new.size);
    if (estimate !== written) expect(one("#size-note"), estimate, written, written > inBlocks && written - inBlocks, inBlocks !== estimate && Math.abs(inBlocks - estimate));
  }

  function checkBlocks(entry) {
    const { blocks } = entry.code;
    const listed = blocks.filter((block) => block.old || block.new);
    const idle = one("#function [type=checkbox]");
    if (idle) {
      expect(idle.parentElement, listed.filter((block) => block.count === 0).length, 0);
      idle.click();
    }
    if (entry.count_source !== "counted" || !hasUnit || report.profile.from_other_build) says(one("#function"), "never ran", false);
    const articles = all("#function article");
    if (articles.length !== listed.length) faults.push(`${entry.name} shows ${articles.length} blocks`);
    const checkSource = (node, { count_source }) => ["guessed", "inferred"].forEach((source) => says(node, `(${source})`, count_source === source));
    for (const article of articles) {
      const number = Number(article.id.split("-").at(-1));
      const block = blocks[number];
      expect(one("header", article), number, block.count_source !== null && block.count, block.old?.address ?? false, block.new?.address ?? false);
      checkSource(one("header", article), block);
      const position = (jump) => (jump.after === null ? 2 : +(jump.after === "jmp"));
      block.jumps.toSorted((a, b) => position(a) - position(b) || b.count - a.count).forEach((jump, index) => {
        const line = all(".jump", article)[index];
        expect(line, typeof jump.to === "number" && jump.to, jump.count_source !== null && jump.count);
        checkSource(line, jump);
      });
    }
  }

  checkVerdict();
  checkHeat();
  checkTables();
  expectNothingElse(one("#overview"));
  // The instances of one template are all alike, and a browser allows only so many steps of history at once.
  const steps = entries.filter((entry) => entry.name.includes("step"));
  for (const entry of entries.filter((entry) => !steps.slice(6).includes(entry))) {
    one(`#functions a[href="${linkTo(entry)}"]`).click();
    if (!document.title.startsWith(one("#function h1").textContent)) faults.push(`the tab of ${entry.name} is "${document.title}"`);
    checkFacts(entry);
    if (entry.count_source) checkSplit(entry);
    if (entry.code) checkBlocks(entry);
    expectNothingElse(one("#function"));
  }
  return faults.slice(0, 20);
}
