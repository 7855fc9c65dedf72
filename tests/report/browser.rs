//! Drives headless Chromium through the DevTools protocol, over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::common::Folder;
use crate::text;

/// The protocol is on descriptors 3 and 4. No name resolves, so the browser can reach nothing. Its sandbox can't run
/// as root, which CI is.
const LAUNCH: &str = "HOME=$PWD exec timeout 300 chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage \
    --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=browser \
    --remote-debugging-pipe about:blank 3<&0 4>&1 >/dev/null 2>&1";

pub struct Browser {
    process: Child,
    commands: ChildStdin,
    messages: BufReader<ChildStdout>,
    last_id: u64,
    session: Option<Value>,
    events: Vec<Value>,
}

impl Browser {
    /// Shows a file of `folder`.
    pub fn open(folder: &Folder, name: &str) -> Self {
        let mut command = folder.command("bash", &["-c", LAUNCH]);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut browser = Self {
            commands: process.stdin.take().unwrap(),
            messages: BufReader::new(process.stdout.take().unwrap()),
            process,
            last_id: 0,
            session: None,
            events: Vec::new(),
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call(
            "Target.attachToTarget",
            json!({"targetId": target["targetId"], "flatten": true}),
        );
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            json!({"enabled": true}),
        );
        browser.set_width(1280);
        browser.load(folder, name);
        browser
    }

    pub fn load(&mut self, folder: &Folder, name: &str) {
        let url = format!("file://{}", folder.path(name).display());
        self.call("Page.navigate", json!({"url": url}));
        self.wait_for(&format!(
            "location.href === {url:?} && document.readyState === 'complete'"
        ));
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.commands
            .write_all(format!("{command}\0").as_bytes())
            .unwrap();
        loop {
            let mut bytes = Vec::new();
            self.messages.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "the browser ended during {method}");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            assert_ne!(message["method"], "Page.javascriptDialogOpening");
            if message["id"] == self.last_id {
                assert_eq!(message["error"], Value::Null, "{method}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert_eq!(answer["exceptionDetails"], Value::Null, "{expression}");
        answer["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(20) {
            if self.evaluate(condition) == true {
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        panic!("never true: {condition}");
    }

    /// Of every element that `selector` matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let expression =
            format!("[...document.querySelectorAll({selector:?})].map((node) => node.textContent)");
        serde_json::from_value(self.evaluate(&expression)).unwrap()
    }

    pub fn press(&mut self, key: &str) {
        let (code, typed) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            " " => (32, " "),
            "End" => (35, ""),
            "ArrowRight" => (39, ""),
            _ => panic!("no code for {key}"),
        };
        for (kind, typed) in [("keyDown", typed), ("keyUp", "")] {
            let event =
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": typed});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub fn type_text(&mut self, typed: &str) {
        self.call("Input.insertText", json!({"text": typed}));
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

    pub fn set_width(&mut self, width: u32) {
        let metrics =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Checks that the pages logged nothing, threw nothing, and asked for nothing but themselves.
    pub fn assert_quiet(&mut self) {
        self.evaluate("new Promise((done) => setTimeout(done, 50))");
        let mut documents = 0;
        for event in &self.events {
            match text(&event["method"]) {
                "Log.entryAdded" | "Runtime.consoleAPICalled" | "Runtime.exceptionThrown" => {
                    panic!("{event}")
                }
                "Network.requestWillBeSent" => {
                    let url = text(&event["params"]["request"]["url"]);
                    assert!(
                        url.starts_with("file://") && url.ends_with(".html"),
                        "{url}"
                    );
                    documents += 1;
                }
                _ => {}
            }
        }
        assert_ne!(documents, 0, "requests are not being watched");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self
            .commands
            .write_all(b"{\"id\":0,\"method\":\"Browser.close\"}\0");
        let _ = std::io::copy(&mut self.messages, &mut std::io::sink());
        let _ = self.process.wait();
    }
}
