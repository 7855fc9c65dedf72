// Reads the figures on a page as a person would, outside the elements that `skipped` selects, and compares them with values.
(skipped) => {
  const FIGURE = /0x[0-9a-f]+|(<|Under )?([−+-]?\d+(?:,\d{3})*(?:\.(\d+))?(?:e-?\d+)?)(%| [KMG]iB| [nµm]s|[kKMBGT]\b)?/g;
  const UNITS = { "%": 0.01, " ns": 1e-9, " µs": 1e-6, " ms": 1e-3, " KiB": 2 ** 10, " MiB": 2 ** 20, " GiB": 2 ** 30, k: 1e3, K: 1e3, M: 1e6, B: 1e9, G: 1e9, T: 1e12 };
  const faults = [];
  const checked = new Set();
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const one = (selector, root = document) => root.querySelector(selector);
  const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

  function textsOf(root) {
    const [walker, texts] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), []];
    while (walker.nextNode()) if (!walker.currentNode.parentElement.closest(`${skipped}, script`)) texts.push(walker.currentNode);
    return texts;
  }

  // To within the last digit that is shown. Only nothing may show as 0.
  function shows([whole, bound, digits, decimals = "", unit], value) {
    if (!digits) return Number(whole) === value;
    const scale = UNITS[unit] ?? 1;
    const shown = Number(digits.replace("−", "-").replaceAll(",", "")) * scale;
    if (bound) return value !== 0 && Math.abs(value) <= shown;
    return shown === 0 ? value === 0 : Math.abs(shown - value) <= 0.5001 * scale * 10 ** -decimals.length;
  }

  // The figures in `node` must be these values, in order.
  function expect(node, ...values) {
    values = values.flat(2).filter((value) => value !== false);
    const texts = textsOf(node);
    texts.forEach((text) => checked.add(text));
    const text = texts.map((text) => text.data).join(" ");
    const figures = [...text.matchAll(FIGURE)];
    if (figures.length !== values.length || !figures.every((figure, index) => shows(figure, values[index]))) {
      faults.push(`${location.hash} "${text}" is not ${values.join(" ")}`);
    }
  }

  function says(node, words, isExpected = true) {
    if (Boolean(node?.textContent.includes(words)) !== isExpected) faults.push(`${location.hash} "${node?.textContent}": ${words} ${isExpected}`);
  }

  function quotes(node, words) {
    says(node, words);
    textsOf(node).forEach((text) => checked.add(text));
  }

  function expectNothingElse(root) {
    const rest = textsOf(root).filter((text) => !checked.has(text) && /\d/.test(text.data));
    faults.push(...rest.map((text) => `${location.hash} no rule for "${text.data}"`));
  }

  return { all, one, sum, expect, says, quotes, expectNothingElse, faults };
}
