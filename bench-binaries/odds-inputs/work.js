// Makes many small programs and runs each until it is hot, so that an engine's parser and compilers all have work.
let state = 1;
const below = (limit) => (state = (state * 48271) % 2147483647) % limit;
const pick = (choices) => choices[below(choices.length)];
const value = (depth) =>
  depth === 0
    ? pick(["i", "sum", "point.x", "list[i & 7]", "text.length", String(below(99))])
    : pick([
        (a, b) => `(${a} ${pick(["+", "-", "*", "&", "^", ">>", "%"])} ${b})`,
        (a, b) => `(${a} < ${b} ? ${b} : 3)`,
        (a, b) => `Math.max(${a}, ${b})`,
        (a) => `new Point(${a}).twice`,
        (a) => `list.map((item) => item + ${a})[1]`,
        (a) => `(seen.get(${a}) ?? seen.set(i & 63, i).size)`,
      ])(value(depth - 1), value(below(depth)));
const results = [];
for (let round = 0; round < 150; round++) {
  const program = new Function(`
    class Point { constructor(x) { this.x = x; } get twice() { return 2 * this.x; } }
    const point = new Point(4), list = [...Array(8).keys()], seen = new Map(), text = "round ${round}";
    let sum = 0;
    for (let i = 0; i < 20000; i++) try { if (${value(2)} > 9) sum = ${value(3)} | 0; } catch { break; }
    return { sum, text };`);
  const words = String(program).replace(/[^a-z]+/gi, " ").split(" ").sort();
  results.push(JSON.parse(JSON.stringify({ ...program(), words })));
}
console.log(results.length);
