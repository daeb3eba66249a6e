//! Debian's Chromium, driven over WebDriver.

use std::{
    fs,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use entail_net::Client;
use serde_json::{Value, json};

use crate::{
    daemons::free_port,
    site::{Site, wait_until},
};

pub struct Browser<'a> {
    site: &'a Site,
    driver: Child,
    client: Client,
    session: String,
}

impl<'a> Browser<'a> {
    pub fn open(site: &'a Site, url: &str) -> Self {
        let port = free_port();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).stdout(Stdio::null());
        let driver = command.spawn().expect("install chromium and chromium-driver");
        let client = Client::new(&format!("http://127.0.0.1:{port}"), "localhost", None, None);
        let client = client.unwrap().with_timeout(Duration::from_secs(90));
        let mut browser = Self { site, driver, client, session: "/session".to_owned() };
        wait_until(|| browser.client.get::<Value>("/status").is_ok());
        let args = [
            "--headless",
            // The tests may run as root.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--hide-scrollbars",
            "--window-size=1280,1080",
            &format!("--user-data-dir={}", site.path("browser").display()),
        ];
        let wanted = json!({
            "goog:chromeOptions": { "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let opened = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", opened["sessionId"].as_str().unwrap());
        browser.post("/url", json!({ "url": url }));
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let path = format!("{}{path}", self.session);
        self.client.send::<Value>("POST", &path, &body).unwrap()["value"].take()
    }

    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.eval(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    /// All that can be seen.
    pub fn text(&self) -> String {
        self.eval("document.body.innerText").as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn await_text(&self, words: &str) {
        wait_until(|| self.text().contains(words));
    }

    fn element(&self, using: &str, value: &str) -> String {
        let found = self.post("/element", json!({ "using": using, "value": value }));
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    /// The link or the button with this text.
    pub fn click(&self, text: &str) {
        let element = self.element("xpath", &format!("(//a|//button)[.={text:?}]"));
        self.post(&format!("{element}/click"), json!({}));
    }

    /// A file input takes a path.
    pub fn enter(&self, selector: &str, text: &str) {
        let element = self.element("css selector", selector);
        self.post(&format!("{element}/value"), json!({ "text": text }));
    }

    /// Since the last call: exceptions, refused requests and breaches of the page's policy.
    pub fn errors(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" }))
    }

    /// Leaves `target/tmp/NAME.png`.
    pub fn photograph(&self, name: &str) {
        let shot: Value = self.client.get(&format!("{}/screenshot", self.session)).unwrap();
        fs::write(self.site.path("shot"), shot["value"].as_str().unwrap()).unwrap();
        let png = self.site.bash("base64 -d shot").exits(0).out;
        fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name).with_extension("png"), png)
            .unwrap();
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        self.client.call("DELETE", &self.session, None).ok();
        self.driver.kill().and_then(|()| self.driver.wait()).ok();
    }
}
