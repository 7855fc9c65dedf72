//! `train-odds WEIGHTS FOLDER... [-- FOLDER...]` trains the network that guesses branches; `bench-binaries/train-odds`
//! runs it. Each folder has a program as `original`, and its `counts`. Those after `--` are only measured.

use std::path::Path;

use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let output = arguments.next().context("name the file for the weights")?;
    let mut folders: Vec<_> = arguments.by_ref().take_while(|name| name != "--").collect();
    let taught = folders.len();
    anyhow::ensure!(taught != 0, "name the folders to learn from");
    folders.extend(arguments);
    let files = |folder| ["original", "counts"].map(|name| Path::new(folder).join(name));
    let programs: Vec<_> = folders.iter().map(files).collect();
    let (weights, rates) = rbolt::train_odds(&programs, taught)?;
    for (folder, rates) in folders.iter().zip(rates) {
        let [wrong, taken] = rates.map(|rate| 100.0 * rate);
        println!("{folder}: {wrong:.0}% guessed wrongly, {taken:.0}% taken");
    }
    std::fs::write(&output, weights).with_context(|| format!("can't write {output}"))
}
