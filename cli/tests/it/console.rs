//! What operators watch: the console, and `entail top`.

use std::fs;

use serde_json::Value;

use crate::{
    browser::Browser,
    daemons::{OWNER, Planner, status},
    site::{MIB, Site, each, wait_until},
};

const MARKUP: &str = "<img src=x onerror=document.title='run'>";
const ENTER_KEY: char = '\u{e007}';

#[test]
fn top_shows_a_recall_and_a_node_that_has_gone() {
    let site = Site::new().archived();
    site.run("top").exits(2).says("--planner");
    let (planner, node) = Planner::with_node(&site, "https");
    planner.bash("entail top --over 1s").exits(2).says("5m to 24h");
    let recalled = planner.bash("entail recall data copy --json").exits(0).json();
    let top = || planner.bash("entail top --json").exits(0).json();
    wait_until(|| top()["throughput"]["total"]["delivered_bytes"] == recalled["bytes"]);

    let view = top();
    assert!(view["gb_per_drive_hour"].as_f64().unwrap() > 0.0);
    let paths = &view["details"]["local"]["paths"];
    assert!(each(paths, "barcode").contains(&site.holders("a")[0].as_str()));
    let text = planner.sh("entail top");
    for words in ["GB per drive-hour (modelled)", "data@1", each(paths, "drive")[0], "█"] {
        assert!(text.contains(words) && !text.contains('\x1b'), "no {words} in {text}");
    }

    drop(node);
    planner.await_nodes(0);
    planner.bash("entail top").exits(0).prints("DOWN").prints("it is down");
}

#[test]
fn top_redraws_a_terminal_and_gives_it_back() {
    let site = Site::new();
    let (planner, _node) = Planner::with_node(&site, "http");
    let script = r#"
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(os.environ["ENTAIL"], ["entail", "top"])
seen = b""
while seen.count(b"BACKHITCHES") < 2:
    seen += os.read(terminal, 4096)
os.write(terminal, b"\x03")
while not seen.endswith(b"\x1b[?1049l"):
    seen += os.read(terminal, 4096)
sys.stdout.buffer.write(seen)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;
    let seen = planner.sh(&format!("python3 -c '{script}'"));
    assert!(seen.starts_with("\x1b[?1049h") && seen.matches("\x1b[H").count() >= 2, "{seen:?}");
}

#[test]
fn the_plant_is_only_for_tokens_that_may_read_all() {
    let site = Site::new();
    let (planner, _node) = Planner::with_node(&site, "http");
    planner.sh("entail token create all --rights read > all
         entail token create lab --rights read --collection data > lab
         entail token create pen --rights write > pen
         printf 'entail_%064d' 0 > unknown");
    for route in ["/v1/fleet/local", "/v1/throughput"] {
        let answers =
            ["all", "lab", "pen", "unknown"].map(|it| status(planner.http(it).get(route)));
        assert_eq!(answers, [200, 403, 403, 401], "{route}");
    }
    let owner = planner.http(OWNER);
    assert_eq!(status(owner.get("/v1/fleet/absent")), 404);
    assert_eq!(status(owner.get("/v1/throughput?seconds=soon")), 400);
    let day: Value = owner.get("/v1/throughput?seconds=4000000000").unwrap();
    assert_eq!(day["span_seconds"], 24 * 60);
    planner.bash("entail top --token-file lab").exits(1).says("limited to data");
}

/// `scans` has two branches, and is long enough to cover many wraps of its small cartridges.
fn site_with_history() -> Site {
    let site = Site::bare();
    site.ok("init --sim-drives 3 --sim-cartridges 14 --sim-cartridge-size 1GB --block-size 128KiB --code 3+1 --xorb-size 8MiB");
    site.put(MARKUP, 10);
    site.ok("archive src private");
    (0..600).for_each(|n| site.put(&format!("plates/{}/{n:03}.tif", n % 7), MIB / 3 + n));
    site.ok("archive src scans");
    site.put("retouched.tif", 1000);
    site.sh("entail tag scans first-light; entail note scans '<b>as scanned</b>'
         entail branch open scans retouch; entail archive src scans --branch retouch");
    site
}

#[test]
#[ignore = "needs Debian's chromium and chromium-driver"]
fn the_console_in_chromium() {
    let site = site_with_history();
    site.pace(Some(4));
    let (planner, _node) = Planner::with_node(&site, "http");
    planner.sh("entail token create all --rights read > all
         entail token create lab --rights read --collection scans > lab");
    let browser = Browser::open(&site, &planner.url);
    browser.await_text("Sign in");
    browser.photograph("console-sign-in");
    browser.enter("#token", &format!("nonsense{ENTER_KEY}"));
    browser.await_text("That is not a token");
    browser.enter("#token-file", site.path("all").to_str().unwrap());
    browser.await_text("drive times are modelled");
    assert_eq!(browser.count("#drives tbody tr"), 3);
    assert!(browser.count("#slots .used") >= 4 && browser.count("#slots .blank") > 0);

    let recall = site.start(&format!("recall scans copy --glob *7.tif --planner {}", planner.url));
    wait_until(|| browser.count("#chart rect") > 0 && browser.count("figure.live .leg.done") > 8);
    assert!(browser.count("figure.live .leg.ahead") > 0 && browser.count("#drives progress") > 0);
    browser.photograph("console");
    drop(recall);

    browser.click("Collections");
    browser.await_text(MARKUP);
    browser.click("scans");
    browser.await_text("<b>as scanned</b>");
    browser.await_text("Next files");
    browser.photograph("console-collections");
    assert!(browser.text().contains("retouch at 2") && browser.text().contains("first-light"));
    assert_eq!(
        (browser.count("main img, main b"), browser.eval("document.title")),
        (0, "Entail".into())
    );
    browser.click("Next files");
    wait_until(|| !browser.text().contains(MARKUP) && browser.count("#files tbody tr") == 200);
    browser.click("@2");
    browser.await_text("scans@2");
    browser.enter("#files input", &format!("retouched.tif{ENTER_KEY}"));
    wait_until(|| browser.count("#files tbody tr") == 1);
    assert_eq!(browser.errors(), Value::Array(Vec::new()));
    assert_eq!(browser.eval("location.href"), format!("{}/console/#collections", planner.url));
    let parsed =
        "(() => { try { document.body.innerHTML = '' } catch (error) { return error.name } })()";
    assert_eq!(browser.eval(parsed), "TypeError");

    browser.click("Sign out");
    browser.await_text("Sign in");
    browser
        .enter("#token", &fs::read_to_string(site.path("lab")).unwrap().replace('\n', "\u{e007}"));
    browser.await_text("scans@1");
    let page = browser.eval("document.body.textContent").to_string();
    assert!(!page.contains("private") && browser.count("#drives *, #slots *") == 0, "{page}");
    planner.sh("entail token revoke lab");
    browser.click("@2");
    browser.await_text("the token lab is revoked");
    assert!(!browser.eval("document.body.textContent").to_string().contains("scans"));
}
