// Training input for rustc: it is compiled, never run.
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{mpsc, Arc, Mutex};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Token {
    Word(String),
    Number(i64),
    Group(Vec<Token>),
}

fn parse(words: &mut VecDeque<&str>) -> Result<Token, Box<dyn std::error::Error>> {
    Ok(match words.pop_front().ok_or("the text ends early")? {
        "(" => Token::Group(std::iter::from_fn(|| parse(words).ok()).collect()),
        word if word.starts_with(char::is_numeric) => Token::Number(word.parse()?),
        word => Token::Word(word.to_uppercase()),
    })
}

fn main() {
    let (sender, receiver) = mpsc::channel();
    let seen = Arc::new(Mutex::new(HashSet::new()));
    for argument in std::env::args() {
        let (sender, seen) = (sender.clone(), seen.clone());
        std::thread::spawn(move || {
            let token = parse(&mut argument.split(' ').collect()).unwrap();
            seen.lock().unwrap().insert(token.clone());
            sender.send(token)
        });
    }
    let mut counts = BTreeMap::new();
    receiver.iter().for_each(|token| *counts.entry(token).or_insert(0) += 1);
    println!("{counts:#?}");
}
