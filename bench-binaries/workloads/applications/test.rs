// Measuring input for rustc: it is compiled, never run.
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::io::{self, BufRead, Write};
use std::rc::Rc;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Road {
    length: u32,
    to: Rc<Vec<u8>>,
}

fn distances(roads: &HashMap<Rc<Vec<u8>>, BTreeSet<Road>>) -> Vec<Road> {
    let (mut open, mut found) = (BinaryHeap::from([Reverse(Road::default())]), HashMap::new());
    while let Some(Reverse(Road { length, to })) = open.pop() {
        if found.insert(to.clone(), length).is_none() {
            let onward = roads.get(&to).into_iter().flatten().cloned();
            open.extend(onward.map(|road| Reverse(Road { length: length + road.length, ..road })));
        }
    }
    let mut all: Vec<_> = found.into_iter().map(|(to, length)| Road { length, to }).collect();
    all.sort();
    all
}

fn main() -> io::Result<()> {
    let mut roads: HashMap<_, BTreeSet<_>> = HashMap::new();
    for line in io::stdin().lock().lines() {
        if let [from, to, length] = line?.split(',').map(str::trim).collect::<Vec<_>>()[..] {
            let road = Road { length: length.parse().unwrap_or(1), to: Rc::new(to.into()) };
            roads.entry(Rc::new(from.into())).or_default().insert(road);
        }
    }
    writeln!(io::stdout(), "{:?}", distances(&roads))
}
