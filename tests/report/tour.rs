//! The three questions that a page exists for, asked of the reports from each kind of profile.

use serde_json::Value;

use crate::browser::Browser;
use crate::common::Folder;
use crate::runs::{RUNS, reports};
use crate::{function, list, number, report};

const ROWS: &str = "#functions tbody a";

pub fn every_kind_of_profile(browser: &mut Browser) {
    let folder = reports();
    for run in RUNS {
        let (page, report) = (format!("{run}.html"), folder.json(&format!("{run}.json")));
        browser.load(&folder, &page);
        first_screen(browser, run);
        let faults = browser.recompute(include_str!("recompute.js"), &report);
        assert!(faults.is_empty(), "{run}: {faults:#?}");

        browser.load(&folder, &page);
        pins_and_addresses(browser, &report);
        searches(browser, &report);
        keeps_the_place(browser, &report);
    }
    large_function(browser, &folder);
    argument_to_copy(browser, &folder);
}

fn link(entry: &Value) -> String {
    format!("#function-{:x}", number(&entry["address"]))
}

fn first_screen(browser: &mut Browser, run: &str) {
    let (selector, words) = match run {
        "bolt" => ("[data-kind=guessed_counts]", "interpret"),
        "samples" => ("#profile-caveat", "overstate the gain"),
        "stale" => ("[data-kind=stale_profile]", "another build"),
        _ => (".verdict", "Optimized"),
    };
    assert!(browser.text(selector).contains(words), "{run}");
    browser.assert_in_view(selector);
    let account = browser.text("#account");
    assert_eq!(account.contains("Never ran"), run == "exact", "{account}");
    assert!(
        account.contains("shrank") && account.contains("static relocations"),
        "{account}"
    );
}

fn pins_and_addresses(browser: &mut Browser, report: &Value) {
    const READOUT: &str = "#readout-after";
    let square = |index: usize| format!("#map-after .cells:last-child i:nth-child({})", index + 1);
    let hottest = list(&report["heat_map"]["new_code"]["hottest_after"]);
    browser.scroll_to(READOUT);
    browser.hover(&square(1));
    let second = browser.text(READOUT);
    browser.click(&square(0));
    let first = browser.text(READOUT);
    assert!(
        first.starts_with("pinned") && !first.ends_with(&second),
        "{first}"
    );
    // The way to the link leads over other squares.
    browser.hover(&square(1));
    browser.click("#readout-after a");
    let expected = format!("#function-{:x}", number(&hottest[0]["function"]));
    assert_eq!(browser.evaluate("location.hash"), expected);
    browser.go(-1);
    assert_eq!(browser.text(READOUT), first);

    browser.focus("#map-before");
    browser.press("Enter");
    browser.press("Tab");
    browser.assert("document.activeElement.matches('.pinned + #readout-before a')");

    let interpreter = function(report, "interpret");
    let left_alone = &report["left_alone"][0];
    for (entry, extent, words) in [
        (
            interpreter,
            &interpreter["parts"][1],
            "the compiler's cold fragment of interpret",
        ),
        (
            interpreter,
            &interpreter["fragments"][0],
            "the new hot fragment of interpret, in block 0",
        ),
        (
            left_alone,
            &left_alone["parts"][0],
            "untouched, which was left alone",
        ),
    ] {
        browser.type_into(
            "#address",
            &format!("  {:x}:", number(&extent["address"]) + 1),
        );
        let answer = browser.text("#whereabouts");
        assert!(answer.contains(words), "{answer}");
        assert_eq!(
            browser.evaluate("document.querySelector('#whereabouts a').hash"),
            link(entry)
        );
        browser.assert("Boolean(document.querySelector('.pinned + .readout a'))");
    }
    browser.type_into("#address", "0x7f0000000000");
    assert!(browser.text("#whereabouts").contains("outside the code"));
}

fn searches(browser: &mut Browser, report: &Value) {
    let interpreter = function(report, "interpret");
    let inside = |extent: &Value| number(&extent["address"]) + 1;
    for (query, name) in [
        ("_ZN4work6chooseEj".to_owned(), "work::choose(unsigned int)"),
        (
            format!("{:#x}", inside(&interpreter["parts"][1])),
            "interpret",
        ),
        (
            format!("{:X}", inside(&interpreter["fragments"][0])),
            "interpret",
        ),
        ("untouch".to_owned(), "untouched"),
        ("called_by_both.warm".to_owned(), "called_by_both"),
    ] {
        browser.type_into("#search", &query);
        assert_eq!(browser.texts(ROWS), [name], "{query}");
    }
    browser.type_into("#search", "never_c");
    assert!(browser.texts(ROWS).is_empty());
    browser.assert("!document.getElementById('no-match').hidden");
}

/// All that the reader would notice had changed: facts, and positions in pixels.
#[derive(Debug, serde::Deserialize)]
struct Place(Value, [f64; 2]);

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && (self.1.iter().zip(other.1)).all(|(a, b)| (a - b).abs() <= 2.0)
    }
}

fn place(browser: &mut Browser) -> Place {
    browser.settle();
    let place = browser.evaluate(
        "((block) => [
            [location.hash, document.title, document.getElementById('search').value, block?.id ?? '',
             document.querySelector('#functions [aria-sort]').outerHTML, document.querySelectorAll('#functions tbody tr').length,
             [...document.querySelectorAll('#function input')].map((input) => input.checked)],
            [block ? block.getBoundingClientRect().top : scrollY, document.querySelector('#functions .scroll').scrollTop],
        ])(document.elementsFromPoint(600, 300).concat(document.elementsFromPoint(600, 310)).find((it) => it.matches('article')))",
    );
    serde_json::from_value(place).unwrap()
}

fn keeps_the_place(browser: &mut Browser, report: &Value) {
    browser.scroll_to("#overview nav");
    let top = place(browser);
    browser.click("nav a[href='#functions']");
    browser.assert_in_view("#search");
    browser.go(-1);
    assert_eq!(place(browser), top);
    browser.go(1);

    // In the last rows of a search that needs a second page.
    browser.type_into("#search", "e");
    browser.evaluate("[...document.querySelectorAll('#functions th:first-child button')].forEach((it) => (it.click(), it.click()))");
    browser.evaluate("document.querySelector('#more-functions:not([hidden])')?.click()");
    let row = format!(
        "#functions a[href='{}']",
        link(function(report, "interpret"))
    );
    browser.scroll_to(&row);
    let in_table = place(browser);
    browser.reload();
    assert_eq!(place(browser), in_table);

    browser.click(&row);
    assert_eq!(
        browser.evaluate("document.title"),
        "interpret – rbolt report: app"
    );
    browser.evaluate("document.querySelectorAll('#function [type=radio]')[1].click()");
    let jump = ".batch:nth-child(4) .jump a";
    browser.scroll_to(jump);
    browser.scroll_to(jump);
    let at_jump = place(browser);
    browser.click(jump);
    browser.assert_in_view("article:focus header");
    let at_target = place(browser);
    assert_ne!(at_target, at_jump);
    browser.reload();
    assert_eq!(place(browser), at_target);
    browser.go(-1);
    assert_eq!(place(browser), at_jump);
    browser.press("Escape");
    assert_eq!(place(browser), in_table);
    browser.assert(&format!("document.activeElement.matches({row:?})"));
    browser.go(-1);
    assert_eq!(place(browser), at_jump);
    browser.go(-1);
    assert_eq!(place(browser), in_table);

    // As when the reader edits the address.
    browser.evaluate("void (location.hash = '#advice')");
    browser.settle();
    browser.assert_in_view("#advice h2");
    browser.go(-1);
    assert_eq!(place(browser), in_table);
    browser.focus("#search");
    browser.press("Escape");
    assert_eq!(
        browser.evaluate("document.getElementById('search').value"),
        "e"
    );
}

/// The time that a function takes to open goes to layout and drawing, so those must not grow with it.
fn large_function(browser: &mut Browser, folder: &Folder) {
    let report = folder.json("exact.json");
    let interpreter = function(&report, "interpret");
    browser.load(folder, &format!("exact.html{}", link(interpreter)));
    browser.settle();
    let laid_out = "[...document.querySelectorAll('article')].filter((it) => it.checkVisibility({ contentVisibilityAuto: true }))";
    assert!(browser.texts("article").len() > 300);
    browser.assert(&format!("{laid_out}.length < 100"));
    browser.assert("document.querySelectorAll('svg[aria-label^=Blocks] *').length < 640");

    // A link from outside leads to a block that is hidden at first.
    let cold = list(&interpreter["code"]["new_order"]).last().unwrap();
    browser.load(
        folder,
        &format!("exact.html{}-block-{cold}", link(interpreter)),
    );
    browser.settle();
    browser.assert_in_view("article:focus header");
    assert_eq!(browser.text("article:focus b"), format!("Block {cold}"));
    browser.press("Escape");
    browser.assert_in_view("#search");
}

fn argument_to_copy(browser: &mut Browser, folder: &Folder) {
    // Two functions get one symbol, as static ones of different files may have.
    folder.shell("objcopy --redefine-sym leaf_twice=leaf --redefine-sym \"edited=it's *\" app");
    let arguments = "--dry-run --data exact.data --report-limit 1";
    let whole = report(folder, &format!("{arguments} --report=bare.html"));
    browser.load(folder, "bare.html");
    let faults = browser.recompute(include_str!("recompute.js"), &whole);
    assert!(faults.is_empty(), "{faults:#?}");
    for symbol in ["_ZNK5TableixEj", "leaf", "it's *"] {
        let wanted = function(&whole, symbol);
        browser.load(folder, &format!("bare.html{}", link(wanted)));
        let again = report(
            folder,
            &format!("{arguments} {}", browser.text("#argument")),
        );
        let functions = list(&again["functions"]).iter();
        let found = functions.skip(1).filter(|it| it.get("code").is_some());
        assert_eq!(Vec::from_iter(found.map(link)), [link(wanted)]);
    }
    browser.click("#argument + button");
    assert_eq!(
        browser.evaluate("getSelection().toString()"),
        browser.text("#argument")
    );
    browser.press("Escape");
    browser.type_into("#search", "_ZNK5TableixEj");
    assert_eq!(
        browser.texts(ROWS),
        ["Table::operator[](unsigned int) const"]
    );
}
