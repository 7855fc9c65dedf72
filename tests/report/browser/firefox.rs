//! Firefox, through Marionette: WebDriver's commands as JSON on a socket, each after its length and a colon.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Driver, Key};
use crate::common::Folder;

/// The window's size and the console are beyond WebDriver, and need access to the browser's own scripts.
const LAUNCH: &str = "HOME=$PWD exec timeout 600 firefox-esr --headless --marionette --remote-allow-system-access \
    --no-remote --profile . >/dev/null 2>&1";
/// Firefox picks a free port. No name resolves, so it can reach nothing.
const SETTINGS: &str = r#"
    user_pref("marionette.port", 0);
    user_pref("network.dns.disabled", true);
    user_pref("network.connectivity-service.enabled", false);
    user_pref("dom.ipc.processPrelaunch.enabled", false);
    user_pref("fission.autostart", false);
    user_pref("browser.newtab.preload", false);
    user_pref("general.smoothScroll", false);"#;

pub struct Firefox {
    process: Child,
    socket: BufReader<TcpStream>,
}

impl Firefox {
    pub fn start(home: &Folder) -> Self {
        home.write("user.js", SETTINGS);
        let mut process = home.command("bash", &["-c", LAUNCH]).spawn().unwrap();
        let port: u16 = loop {
            let written = std::fs::read_to_string(home.path("MarionetteActivePort"));
            if let Some(port) = written.ok().and_then(|text| text.trim().parse().ok()) {
                break port;
            }
            assert_eq!(process.try_wait().unwrap(), None, "Firefox ended");
            std::thread::sleep(Duration::from_millis(50));
        };
        let socket = BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap());
        let mut browser = Self { process, socket };
        assert_eq!(browser.receive()["marionetteProtocol"], 3);
        browser.call(
            "WebDriver:NewSession",
            json!({"timeouts": {"script": 300_000}}),
        );
        browser
    }

    fn send(&mut self, command: &str, parameters: Value) -> std::io::Result<()> {
        let message = json!([0, 0, command, parameters]).to_string();
        (self.socket.get_mut()).write_all(format!("{}:{message}", message.len()).as_bytes())
    }

    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.socket.read_until(b':', &mut length).unwrap();
        assert_eq!(length.pop(), Some(b':'), "Firefox ended");
        let mut bytes = vec![0; String::from_utf8(length).unwrap().parse().unwrap()];
        self.socket.read_exact(&mut bytes).unwrap();
        serde_json::from_slice(&bytes).unwrap()
    }

    fn try_call(&mut self, command: &str, parameters: Value) -> Result<Value, Value> {
        self.send(command, parameters).unwrap();
        let mut answer = self.receive();
        match answer[2].take() {
            Value::Null => Ok(answer[3]["value"].take()),
            error => Err(error),
        }
    }

    fn call(&mut self, command: &str, parameters: Value) -> Value {
        self.try_call(command, parameters).expect(command)
    }

    /// Runs `script` in the browser's window, and not in the page.
    fn in_window(&mut self, script: &str) -> Value {
        self.call("Marionette:SetContext", json!({"value": "chrome"}));
        let result = self.call(
            "WebDriver:ExecuteScript",
            json!({"script": script, "args": []}),
        );
        self.call("Marionette:SetContext", json!({"value": "content"}));
        result
    }

    fn perform(&mut self, device: &str, actions: Vec<Value>) {
        let sequence = json!({"type": device, "id": device, "actions": actions});
        self.call("WebDriver:PerformActions", json!({"actions": [sequence]}));
    }
}

impl Driver for Firefox {
    fn navigate(&mut self, url: &str) {
        self.call("WebDriver:Navigate", json!({"url": url}));
    }

    fn reload(&mut self) {
        // WebDriver's own command bypasses the cache, which a reader's reload doesn't.
        self.in_window("gBrowser.selectedBrowser.reload()");
    }

    fn evaluate(&mut self, expression: &str) -> Result<Value, Value> {
        let script = format!("return ({expression})");
        self.try_call(
            "WebDriver:ExecuteScript",
            json!({"script": script, "args": []}),
        )
    }

    fn press(&mut self, key: &Key) {
        self.type_text(&key.webdriver.to_string());
    }

    fn type_text(&mut self, text: &str) {
        let strokes = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.perform("key", text.chars().flat_map(strokes).collect());
    }

    fn point(&mut self, x: i64, y: i64, clicks: bool) {
        let mut actions = vec![json!({"type": "pointerMove", "x": x, "y": y})];
        let buttons = ["pointerDown", "pointerUp"].into_iter().filter(|_| clicks);
        actions.extend(buttons.map(|kind| json!({"type": kind, "button": 0})));
        self.perform("pointer", actions);
    }

    fn set_size(&mut self, width: u32, height: u32) {
        // A window can't be as narrow as a phone, but the page's frame in it can.
        self.call(
            "WebDriver:SetWindowRect",
            json!({"width": 1400, "height": 1100}),
        );
        self.in_window(&format!(
            "gBrowser.selectedBrowser.style.cssText = \
             'min-width: {width}px; max-width: {width}px; min-height: {height}px; max-height: {height}px'"
        ));
    }

    fn set_color_scheme(&mut self, scheme: &str) {
        self.in_window(&format!(
            "gBrowser.selectedBrowser.browsingContext.prefersColorSchemeOverride = '{scheme}'"
        ));
    }

    /// The pages' policy forbids every request, so one that is tried shows in the console.
    fn complaints(&mut self) -> Vec<Value> {
        let messages = self.in_window(
            "const messages = Services.console.getMessageArray().map((it) => it.message);
             Services.console.reset();
             return messages.filter((it) => /file: \"file:/.test(it));",
        );
        serde_json::from_value(messages).unwrap()
    }
}

impl Drop for Firefox {
    fn drop(&mut self) {
        let _ = self.send("Marionette:Quit", json!({"flags": ["eForceQuit"]}));
        let _ = self.process.wait();
    }
}
