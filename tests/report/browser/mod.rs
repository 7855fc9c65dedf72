//! Drives a headless browser as a reader would: by keys, the mouse and the history.

mod chromium;
mod firefox;

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::common::{Folder, require};

/// What each browser's own protocol supplies.
trait Driver {
    /// Both may return before the page has loaded.
    fn navigate(&mut self, url: &str);
    fn reload(&mut self);
    /// Waits for a promise. Gives what was thrown as the error.
    fn evaluate(&mut self, expression: &str) -> Result<Value, Value>;
    fn press(&mut self, key: &Key);
    fn type_text(&mut self, text: &str);
    fn point(&mut self, x: i64, y: i64, clicks: bool);
    fn set_size(&mut self, width: u32, height: u32);
    fn set_color_scheme(&mut self, scheme: &str);
    /// What the pages logged, threw or tried to fetch.
    fn complaints(&mut self) -> Vec<Value>;
}

/// A key as the page, Chromium and WebDriver know it.
struct Key {
    name: &'static str,
    code: u32,
    text: &'static str,
    webdriver: char,
}

const KEYS: [(&str, u32, &str, char); 6] = [
    ("Tab", 9, "", '\u{e004}'),
    ("Enter", 13, "\r", '\u{e006}'),
    ("Escape", 27, "", '\u{e00c}'),
    (" ", 32, " ", ' '),
    ("End", 35, "", '\u{e010}'),
    ("ArrowRight", 39, "", '\u{e014}'),
];

pub struct Browser {
    driver: Box<dyn Driver>,
    visits: u32,
    /// Holds the browser's own files, and so is dropped after it.
    _home: Folder,
}

impl Browser {
    pub fn chromium() -> Self {
        require(&["chromium"]);
        let home = Folder::new();
        Self::new(Box::new(chromium::Chromium::start(&home)), home)
    }

    pub fn firefox() -> Self {
        require(&["firefox-esr"]);
        let home = Folder::new();
        Self::new(Box::new(firefox::Firefox::start(&home)), home)
    }

    fn new(driver: Box<dyn Driver>, _home: Folder) -> Self {
        let mut browser = Self {
            driver,
            visits: 0,
            _home,
        };
        browser.set_size(1280, 900);
        browser
    }

    /// `name` may end in a fragment.
    pub fn load(&mut self, folder: &Folder, name: &str) {
        // From the same file the browser would only move to the fragment, so each visit has a query of its own.
        self.visits += 1;
        let name = name.replace(".html", &format!(".html?{}", self.visits));
        let url = format!("file://{}", folder.path(&name).display());
        self.driver.navigate(&url);
        self.wait_for(&format!(
            "location.href === {url:?} && document.readyState === 'complete'"
        ));
    }

    pub fn reload(&mut self) {
        self.evaluate("document.documentElement.dataset.old = 'yes'");
        self.driver.reload();
        self.wait_for(
            "!document.documentElement.dataset.old && document.readyState === 'complete'",
        );
        self.settle();
    }

    /// -1 is Back, and 1 is Forward, within the page.
    pub fn go(&mut self, steps: i32) {
        self.evaluate(&format!(
            "new Promise((done) => {{ addEventListener('popstate', () => done(), {{ once: true }}); history.go({steps}); }})"
        ));
        self.settle();
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        match self.driver.evaluate(expression) {
            Ok(value) => value,
            Err(error) => panic!("{expression:.300}: {error}"),
        }
    }

    #[track_caller]
    pub fn assert(&mut self, condition: &str) {
        assert_eq!(self.evaluate(condition), true, "{condition}");
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(30) {
            if self.driver.evaluate(condition) == Ok(true.into()) {
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        panic!("never true: {condition}");
    }

    /// Waits until the page has been drawn.
    pub fn settle(&mut self) {
        self.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => done())))");
    }

    /// Of every element that `selector` matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let expression =
            format!("[...document.querySelectorAll({selector:?})].map((node) => node.textContent)");
        serde_json::from_value(self.evaluate(&expression)).unwrap()
    }

    /// Of the only element that `selector` matches.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        let mut texts = self.texts(selector);
        assert_eq!(texts.len(), 1, "{selector}: {texts:?}");
        texts.remove(0)
    }

    /// The figures on the page that `script` finds not to follow from the `report`.
    pub fn recompute(&mut self, script: &str, report: &Value) -> Vec<String> {
        let figures = include_str!("../figures.js");
        let faults = self.run_in_page(&format!(
            "let faults;
             try {{ faults = ({script})({figures})({report}); }} catch (error) {{ faults = [`${{error}} ${{error.stack}}`]; }}
             result = JSON.stringify(faults);"
        ));
        serde_json::from_str(&faults).unwrap()
    }

    /// Runs `code` as a script of the page's own, where Firefox is several times as quick. It may set `result` to a text.
    fn run_in_page(&mut self, code: &str) -> String {
        let source = Value::from(format!(
            "{{ let result = ''; {code}; document.currentScript.title = result; }}"
        ));
        let result = self.evaluate(&format!(
            "document.head.appendChild(Object.assign(document.createElement('script'), {{ text: {source} }})).title"
        ));
        serde_json::from_value(result).unwrap()
    }

    pub fn press(&mut self, name: &str) {
        let &(name, code, text, webdriver) = KEYS.iter().find(|key| key.0 == name).unwrap();
        self.driver.press(&Key {
            name,
            code,
            text,
            webdriver,
        });
    }

    /// Replaces what the input holds.
    pub fn type_into(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!(
            "((input) => {{ input.focus(); input.select(); }})(document.querySelector({selector:?}))"
        ));
        self.driver.type_text(text);
        self.settle();
    }

    pub fn focus(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).focus()"));
    }

    /// Presses Tab until the focus is on an element that `selector` matches.
    #[track_caller]
    pub fn tab_to(&mut self, selector: &str) {
        for _ in 0..40 {
            self.press("Tab");
            if self.evaluate(&format!("document.activeElement.matches({selector:?})")) == true {
                return;
            }
        }
        panic!("Tab doesn't reach {selector}");
    }

    pub fn scroll_to(&mut self, selector: &str) {
        self.evaluate(&format!(
            "document.querySelector({selector:?}).scrollIntoView({{ block: 'center' }})"
        ));
        self.settle();
    }

    /// The element must be in view.
    #[track_caller]
    pub fn hover(&mut self, selector: &str) {
        self.point(selector, false);
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.point(selector, true);
    }

    #[track_caller]
    fn point(&mut self, selector: &str, clicks: bool) {
        let middle = self.evaluate(&format!(
            "((box) => [box.x + box.width / 2, box.y + box.height / 2].map(Math.floor))\
             (document.querySelector({selector:?}).getClientRects()[0])"
        ));
        let [x, y] = serde_json::from_value(middle).unwrap();
        self.driver.point(x, y, clicks);
        self.settle();
    }

    /// Checks that all of each element that `selector` matches can be seen without scrolling.
    #[track_caller]
    pub fn assert_in_view(&mut self, selector: &str) {
        self.assert(&format!(
            "((nodes) => nodes.length > 0 && nodes.map((node) => node.getBoundingClientRect()).every((box) => \
               box.height > 0 && box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight && box.right <= innerWidth))\
             ([...document.querySelectorAll({selector:?})])"
        ));
    }

    pub fn set_size(&mut self, width: u32, height: u32) {
        self.driver.set_size(width, height);
        self.wait_for(&format!(
            "innerWidth === {width} && innerHeight === {height}"
        ));
        self.settle();
    }

    pub fn set_color_scheme(&mut self, scheme: &str) {
        self.driver.set_color_scheme(scheme);
        self.wait_for(&format!(
            "matchMedia('(prefers-color-scheme: {scheme})').matches"
        ));
    }

    /// Checks that the pages logged nothing, threw nothing, and asked for nothing but themselves.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        self.settle();
        assert_eq!(self.driver.complaints(), [] as [Value; 0]);
        // That says something only if a fault would have been heard of.
        self.run_in_page("absent()");
        self.settle();
        assert_eq!(self.driver.complaints().len(), 1);
    }
}
