// Each function and block has an address of its own, and each step of the history remembers the reader's place.

const [overview, view] = ["overview", "function"].map((id) => document.getElementById(id));
const overviewTitle = document.title;
const panels = [drawFunctionTable(document.getElementById("functions")), ...[...document.querySelectorAll("#heat")].map(drawHeatMap)];

let shownFunction = null;
let step = null;
// `places` is by step, and `departure` is the step at which the reader last saw the overview.
const memory = keepAcrossReloads("places", () => (notePlace(), memory)) ?? { places: {}, departure: null };
keepAcrossReloads("panels", () => panels.map((panel) => panel.save()))?.forEach((state, index) => panels[index]?.restore(state));

const newStep = () => ({ step: Math.random() });
const scrollers = () => [...(shownFunction ? view : overview).querySelectorAll(".scroll")];

// Rows and links are made anew, so the focus is remembered by a selector.
function selectorOf(node) {
  const holder = node.closest("[id]");
  return holder && `#${holder.id}` + (node !== holder && node.hash ? ` a[href="${node.hash}"]` : "");
}

// Batches that were never laid out have only estimated heights, so in a listing the place is a block's.
function anchorInView() {
  const isInView = (node) => node.getBoundingClientRect().bottom > 0 && node.getBoundingClientRect().top < innerHeight;
  const batch = [...view.querySelectorAll(".batch")].find(isInView);
  const article = batch && [...batch.querySelectorAll("article")].find(isInView);
  return article && { id: article.id, top: article.getBoundingClientRect().top };
}

function notePlace() {
  memory.places[step] = {
    hash: shownFunction ? "" : overview.dataset.hash,
    state: shownFunction?.save(),
    top: scrollY,
    anchor: anchorInView(),
    scrolled: scrollers().map((node) => [node.scrollLeft, node.scrollTop]),
    focus: selectorOf(document.activeElement),
  };
  if (!shownFunction) memory.departure = step;
}

function returnTo(place) {
  if (place.state) shownFunction?.restore(place.state);
  if (place.focus) document.querySelector(place.focus)?.focus({ preventScroll: true });
  scrollers().forEach((node, index) => node.scrollTo(...(place.scrolled[index] ?? [0, 0])));
  const anchor = place.anchor && document.getElementById(place.anchor.id);
  if (anchor) layOutAround(anchor);
  scrollTo(0, anchor ? scrollY + anchor.getBoundingClientRect().top - place.anchor.top : place.top);
}

// Shows what the address names: at `place`, or else from its start.
function route(place) {
  if (!history.state) history.replaceState(newStep(), "");
  step = history.state.step;
  const [, address, block] = location.hash.match(/^#function-([0-9a-f]+)(?:-block-(\d+))?$/) ?? [];
  const entry = entryAt.get(parseInt(address, 16));
  overview.hidden = Boolean(entry);
  view.hidden = !entry;
  document.title = entry ? `${entry.name} – ${overviewTitle}` : overviewTitle;
  if (!entry) {
    overview.dataset.hash = location.hash;
    view.replaceChildren();
  }
  if (entry !== shownFunction?.entry) shownFunction = entry && drawFunction(view, entry);

  place ??= memory.places[step];
  if (place) return returnTo(place);
  const target = entry ? block && shownFunction.openBlock(Number(block)) : location.hash && document.getElementById(location.hash.slice(1));
  (target || view.querySelector("h1"))?.focus({ preventScroll: true });
  if (!target) return scrollTo(0, 0);
  layOutAround(target);
  target.scrollIntoView();
}

function go(hash, place) {
  notePlace();
  history.pushState(newStep(), "", hash || location.pathname + location.search);
  route(place);
}

function goToOverview() {
  const place = memory.places[memory.departure];
  go(place?.hash ?? "#functions", place);
}

history.scrollRestoration = "manual";
addEventListener("popstate", () => {
  // When the reader types an address, the browser may have scrolled by now, so the place that was last noted stands.
  if (history.state) notePlace();
  route();
});
for (const type of ["scroll", "change"]) addEventListener(type, notePlace);
addEventListener("resize", () => shownFunction?.redraw());
addEventListener("click", (event) => {
  const link = event.target.closest?.("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (link.id === "way-back") goToOverview();
  else go(link.getAttribute("href"));
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && shownFunction) goToOverview();
});
route();
