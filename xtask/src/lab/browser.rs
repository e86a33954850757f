//! Real Chromium on a node, driven through its DevTools pipe.

use std::{
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Node, Process, wait_until_within};

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Browser {
    /// Chromium exits when this closes.
    pipe: BufReader<TcpStream>,
    session: Value,
    last_id: u64,
    /// Exceptions, failed requests and breaches of the page's policy.
    pub complaints: Vec<Value>,
    _process: Process,
}

impl Node {
    pub fn start_browser(&self) -> Result<Browser> {
        let listener = self.enter(|| Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?))?;
        listener.set_nonblocking(true)?;
        let process = self.spawn(&format!(
            "bash -c 'HOME=/run/lab TMPDIR=/run/lab exec chromium-headless-shell --no-sandbox \
             --no-zygote --disable-gpu --disable-dev-shm-usage --user-data-dir=/run/lab/browser \
             --log-level=3 --remote-debugging-pipe 3<>/dev/tcp/127.0.0.1/{} 4>&3'",
            listener.local_addr()?.port()
        ))?;
        let mut accepted = None;
        wait_until_within(PATIENCE, "Chromium starts", || {
            accepted = listener.accept().ok();
            Ok(accepted.is_some())
        })?;
        let (pipe, _) = accepted.context("no connection")?;
        pipe.set_read_timeout(Some(PATIENCE))?;
        let (pipe, session, complaints) = (BufReader::new(pipe), Value::Null, Vec::new());
        let mut browser = Browser { pipe, session, last_id: 0, complaints, _process: process };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))?;
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = browser.call("Target.attachToTarget", attach)?["sessionId"].take();
        browser.call("Runtime.enable", json!({}))?;
        browser.call("Log.enable", json!({}))?;
        Ok(browser)
    }
}

impl Browser {
    pub fn call(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.last_id += 1;
        let mut call = json!({ "id": self.last_id, "method": method, "params": parameters });
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.pipe.get_mut().write_all(format!("{call}\0").as_bytes())?;
        loop {
            let mut bytes = Vec::new();
            self.pipe.read_until(0, &mut bytes).context("Chromium is silent")?;
            ensure!(bytes.pop() == Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes)?;
            if message["id"] == self.last_id {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["level"] == "error"
            {
                self.complaints.push(message);
            }
        }
    }

    pub fn open(&mut self, url: &str) -> Result<()> {
        self.call("Page.navigate", json!({ "url": url })).map(drop)
    }

    /// In `expression`, `text(selector)` gives the texts of all such elements.
    pub fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let text =
            "const text = (it) => [...document.querySelectorAll(it)].map((it) => it.textContent)";
        let script =
            json!({ "expression": format!("{{ {text}; {expression} }}"), "returnByValue": true });
        let mut outcome = self.call("Runtime.evaluate", script)?;
        ensure!(outcome["exceptionDetails"].is_null(), "{expression}: {outcome}");
        Ok(outcome["result"]["value"].take())
    }

    pub fn wait_until(&mut self, condition: &str) -> Result<()> {
        // A page that is still loading may lack what the condition looks at.
        let waited = wait_until_within(PATIENCE, condition, || {
            Ok(self.evaluate(condition).is_ok_and(|value| value == true))
        });
        waited.with_context(|| {
            let text = self.evaluate("document.body.innerText.slice(0, 3000)");
            format!("the page says {text:?}, and the browser {:?}", self.complaints)
        })
    }
}
