//! The page, as someone with a browser and a keyboard finds it.

use crate::browser::Browser;
use crate::common::require;
use crate::{HOSTILE, HOSTILE_SHOWN, function, list, number, profiled, report, with_hostile_names};

const NAMES: &str = "#functions tbody a";
const IS_FUNCTION_OPEN: &str = "document.activeElement.matches('#function h1')";

fn without_commas(texts: Vec<String>) -> Vec<String> {
    texts.iter().map(|text| text.replace(',', "")).collect()
}

fn open_function(browser: &mut Browser, address: u64) {
    browser.evaluate(&format!(
        "new Promise((done) => {{ addEventListener('hashchange', () => done()); location.hash = '#function-{address:x}'; }})"
    ));
}

pub fn search_sort_and_open_by_keyboard(browser: &mut Browser) {
    require(&["g++"]);
    let folder = profiled();
    let report = report(
        &folder,
        "-o out --data data --skip-funcs skipped --report=page.html",
    );
    browser.load(&folder, "page.html");

    let footprints = ["cache_lines", "pages"]
        .map(|key| ["before", "after"].map(|time| report["summary"][key][time].to_string()));
    assert_eq!(
        without_commas(browser.texts(".measure b"))[2..6],
        footprints.concat()
    );
    assert_eq!(
        browser.texts("#left-alone td.text"),
        ["named by --skip-funcs"]
    );
    assert_eq!(
        browser.texts("#advice .warning").len(),
        list(&report["advice"]).len()
    );
    assert!(browser.texts("#limit").is_empty());

    browser.tab_to(".map");
    let hottest_cell = browser.texts("#readout-before");
    assert!(hottest_cell[0].contains("The hottest function here is"));
    browser.press("ArrowRight");
    assert_ne!(browser.texts("#readout-before"), hottest_cell);

    assert_eq!(browser.texts(NAMES).len(), 100);
    browser.evaluate("document.getElementById('more-functions').click()");
    assert_eq!(
        browser.texts(NAMES).len(),
        list(&report["functions"]).len() + 1
    );

    browser.type_into("#search", "WORK::step <10");
    assert_eq!(browser.texts(NAMES).len(), 11);
    browser.tab_to("th:nth-child(1) button");
    browser.press("Enter");
    let mut names = browser.texts(NAMES);
    assert_eq!(names[0], "unsigned int work::step<10>(unsigned int)");
    browser.press(" ");
    names.reverse();
    assert_eq!(browser.texts(NAMES), names);
    browser.tab_to("th:nth-child(6) button");
    browser.press("Enter");
    let sizes = browser.texts("#functions td:nth-child(6)");
    let sizes: Vec<u64> = sizes.iter().map(|size| size.parse().unwrap()).collect();
    assert!(sizes.is_sorted_by(|a, b| a >= b), "{sizes:?}");

    browser.type_into("#search", "_ZN4work4stepILi7E");
    browser.press("Enter");
    browser.press("Enter");
    browser.wait_for(IS_FUNCTION_OPEN);
    assert_eq!(
        browser.texts("#function h1"),
        ["unsigned int work::step<7>(unsigned int)"]
    );
    let step = function(&report, "_ZN4work4stepILi7EEEjj");
    assert_eq!(browser.texts("svg text.chosen"), ["Chosen"]);
    assert_eq!(browser.texts("svg polyline").len(), 3);
    let chosen = format!("{}, chosen", number(&step["split_index"]) + 1);
    assert_eq!(browser.texts("tr.chosen td")[0], chosen);
    browser.tab_to("svg");
    browser.press("End");
    assert!(
        browser.texts("#function .readout")[0].ends_with("LocalScore 0, CoverCallScore 0, Sum 0.")
    );

    let titles = |order: &str| -> Vec<_> {
        let numbers = list(&step["code"][order]).iter();
        numbers.map(|number| format!("Block {number}")).collect()
    };
    assert!(browser.texts("article b").len() < titles("new_order").len());
    browser.tab_to("[type=checkbox]");
    browser.press(" ");
    assert_eq!(browser.texts("article b"), titles("new_order"));
    assert!(browser.texts(".source")[0].starts_with("app.cpp:"));
    browser.evaluate("document.querySelector('[type=radio]').focus()");
    browser.press("ArrowRight");
    assert_eq!(browser.texts("article b"), titles("old_order"));
    assert_ne!(titles("old_order"), titles("new_order"));
    browser.tab_to("article a");
    browser.press("Enter");
    browser.wait_for("document.activeElement.matches('article')");

    browser.press("Escape");
    browser.wait_for(
        "document.activeElement.textContent === 'unsigned int work::step<7>(unsigned int)'",
    );

    // Every function draws, and nothing is wider than a phone.
    browser.set_size(360, 900);
    let fits = "document.documentElement.scrollWidth <= innerWidth";
    browser.wait_for(fits);
    for function in list(&report["functions"]) {
        if !crate::text(&function["name"]).contains("step") || function == step {
            open_function(browser, number(&function["address"]));
            assert_eq!(browser.evaluate(fits), true, "{}", function["name"]);
        }
    }
    let background = "getComputedStyle(document.body).backgroundColor";
    let [light, dark] = ["light", "dark"].map(|scheme| {
        browser.set_color_scheme(scheme);
        browser.evaluate(background)
    });
    assert_ne!(light, dark);
    browser.set_size(1280, 900);
}

pub fn hostile_names_and_unusual_runs(browser: &mut Browser) {
    require(&["g++", "objcopy"]);
    let folder = with_hostile_names();
    let report = report(
        &folder,
        "-o '<img src=x>' --data data --skip-funcs 'left.*' --report=page.html",
    );
    browser.load(&folder, "page.html");
    assert!(browser.texts(NAMES).contains(&HOSTILE_SHOWN.to_owned()));
    assert_eq!(
        browser.texts("#left-alone td.name"),
        [format!("left{HOSTILE_SHOWN}")]
    );
    assert_eq!(browser.texts(".subject"), ["From app to <img src=x>"]);
    open_function(browser, number(&function(&report, HOSTILE)["address"]));
    assert_eq!(browser.texts("#function h1"), [HOSTILE_SHOWN]);
    open_function(
        browser,
        number(&function(&report, "_ZN4work6chooseEj")["address"]),
    );
    let listing = browser.texts(".listing").concat();
    assert!(listing.contains(&format!("<{HOSTILE_SHOWN}>")), "{listing}");
    assert!(
        listing.contains(
            r"<img src=x>\u{1b}.cpp:28  switch (x % 7) { // </script><img src=x>\u{1b}[2J"
        ),
        "{listing}"
    );
    assert!(browser.texts("img").is_empty());

    folder.shell(
        "rbolt app --dry-run --data data --report=limited.html --report-limit 2
         rbolt app --dry-run --shuffle 1 --report=shuffled.html
         rbolt app --dry-run --data data --skip-funcs '.*' --report=nothing.html",
    );
    browser.load(&folder, "limited.html");
    assert_eq!(browser.texts(".has-code").len(), 2);
    let note = browser.texts("#limit").concat();
    assert!(
        note.contains("2 functions") && note.contains("--report-limit"),
        "{note}"
    );
    browser.evaluate("document.querySelector('#functions tbody a:not(.has-code)').click()");
    browser.wait_for(IS_FUNCTION_OPEN);
    assert!(browser.texts("#function .warning")[0].contains("--report-limit all"));

    browser.load(&folder, "shuffled.html");
    assert!(browser.texts(".verdict")[0].starts_with("Shuffled"));
    open_function(browser, number(&function(&report, "main")["address"]));
    assert!(!browser.texts("article").is_empty());
    assert!(
        !browser
            .texts("article header, .jump")
            .concat()
            .contains("count ")
    );

    browser.load(&folder, "nothing.html");
    assert!(browser.texts(".verdict")[0].starts_with("Optimized 0% of the profile"));
    browser.type_into("#search", "choose");
    assert_eq!(browser.texts(NAMES), ["work::choose(unsigned int)"]);
}
