//! `entail node`, in a process of its own.

use std::{fs, os::unix::net::UnixDatagram};

use entail_net::{Client, Identity, Role};
use entail_wave::{Activity, Health};
use rustix::process::Signal;

use crate::{
    daemons::{Planner, free_port},
    site::{MIB, Running, Site, each, wait_until},
};

fn with_stage(mib: usize) -> Site {
    let site = Site::bare();
    site.ok(&format!("init --stage-size {mib}MiB"));
    site
}

fn address(site: &Site, home: &str) -> String {
    let file = format!("{home}/node/address");
    wait_until(|| site.path(&file).exists());
    String::from_utf8(site.read(&file)).unwrap().trim().to_owned()
}

fn client(site: &Site, home: &str) -> Client {
    let url = format!("https://{}", address(site, home));
    let own = Identity::load(&site.path(home).join("tls"), Role::Node).unwrap();
    Client::new(&url, "node.entail", None, Some(&own)).unwrap()
}

fn health(node: &Client) -> Health {
    node.get("/v1/health").unwrap()
}

fn configure(site: &Site, home: &str, lines: &str) {
    let path = site.path(home).join("entail.toml");
    let text =
        fs::read_to_string(&path).unwrap().replace("[node]\n", &format!("[node]\n{lines}\n"));
    fs::write(path, text).unwrap();
}

fn stop(node: Running) -> String {
    node.signal(Signal::TERM);
    node.finish().exits(0).err
}

#[test]
fn someone_elses_planner_drives_a_node() {
    let site = with_stage(16);
    site.put("file", 3 * MIB + 17);
    let (_node, address) = (site.start("node"), address(&site, "home"));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/own_planner.py");
    let ran = site.bash(&format!("python3 {script} {address} home/tls src/file E00001L9 E00002L9"));
    ran.exits(0).prints("3145745 bytes went to E00001L9 and E00002L9, and came back");

    let metrics = client(&site, "home").call("GET", "/metrics", None).unwrap();
    let metrics = std::io::read_to_string(metrics).unwrap();
    let sum = |start: &str, label: &str| {
        let lines = metrics.lines().filter(|line| line.starts_with(start) && line.contains(label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    assert_eq!(sum("entail_delivered_bytes_total", ""), 3_145_745.0);
    assert_eq!(sum("entail_wave_duration_seconds_count", "write"), 1.0);
    assert!(sum("entail_drive_written_bytes_total", "") > 2.0 * 3_145_745.0);
    for activity in ["mounting", "writing", "reading", "unmounting"] {
        assert!(sum("entail_drive_seconds_total", &format!("\"{activity}")) > 0.0, "{metrics}");
    }
}

#[test]
fn an_operators_commands_go_through_a_running_node_and_others_are_kept_out() {
    let site = Site::new();
    let (node, _) = (site.start("node"), address(&site, "home"));
    let drives = site.json("drive status");
    let serial = each(&drives, "serial")[1];
    assert_eq!(site.json(&format!("drive drain {serial}"))[1]["state"], "drained");
    assert_eq!(health(&client(&site, "home")).drives[1].service, "drained");
    site.ok(&format!("drive clean {serial}"));
    assert_eq!(site.json(&format!("drive resume {serial}"))[1]["state"], "ready");
    site.fails("drive drain NONE", "there is no drive NONE");
    site.fails(&format!("drive test {serial} E00001L9"), "stop the node");
    site.ok("library inventory --rescan").prints("E00024L9");
    site.ok("doctor").prints("NIC of core");
    site.fails("node", "is in use");
    site.fails("archive src data", "is in use");
    node.signal(Signal::KILL);
    node.finish();
    assert_eq!(each(&site.json("drive status"), "serial"), each(&drives, "serial"));
}

#[test]
fn settings_that_cannot_work_are_named() {
    for (lines, reason) in [
        ("lease_seconds = 0", "node.lease_seconds must be"),
        ("lease = 5", "unknown field `lease`"),
        ("advertise = 'a b'", "is not HOST or HOST:PORT"),
        ("[[node.shards]]\ncore = 1000", "names core 1000, but"),
    ] {
        let site = Site::new();
        configure(&site, "home", lines);
        site.fails("node", reason);
    }
    Site::bare().fails("node", "'entail enrol join'");
}

#[test]
fn it_tells_systemd_when_it_is_ready_alive_and_stopping() {
    let site = Site::new();
    let socket = UnixDatagram::bind(site.path("notify")).unwrap();
    let heard = std::thread::spawn(move || {
        let (mut all, mut buffer) = (String::new(), [0; 256]);
        while !all.contains("STOPPING=1") {
            let bytes = socket.recv(&mut buffer).unwrap();
            all += &String::from_utf8_lossy(&buffer[..bytes]);
        }
        all
    });
    site.sh(
        "(export NOTIFY_SOCKET=$PWD/notify WATCHDOG_USEC=400000 WATCHDOG_PID=$BASHPID; exec \"$ENTAIL\" node) &
         until [ -e home/node/address ]; do sleep 0.1; done
         kill $!; wait $!",
    );
    let heard = heard.join().unwrap();
    assert!(heard.contains("READY=1") && heard.contains("WATCHDOG=1"), "{heard}");
}

#[test]
fn on_sigterm_it_finishes_its_pass_and_parks_and_it_may_start_before_its_planner() {
    let (site, port) = (with_stage(64), free_port());
    site.pace(Some(30));
    site.put("file", 8 * MIB);
    let line = format!("node --planner http://127.0.0.1:{port} --log-format json");
    let (process, node) = (site.start(&line), client(&site, "home"));
    let planner = Planner::start(&site, "http", port);
    let archive = site.start(&format!("archive src data --planner {}", planner.url));
    wait_until(|| health(&node).drives.iter().any(|drive| drive.activity == Activity::Mounting));
    let log = stop(process);
    let job = log.lines().find(|line| line.contains("a job has ended")).unwrap();
    assert!(
        ["\"wave\":", "\"drive\":", "\"barcode\":\"E0"].iter().all(|f| job.contains(f)),
        "{job}"
    );
    archive.finish().exits(0);

    site.pace(None);
    let (_process, node) = (site.start(&line), client(&site, "home"));
    assert!(health(&node).drives.iter().all(|drive| drive.barcode.is_none()));
    planner.sh("entail recall data copy");
    site.assert_same("src", "copy");
}

#[test]
fn recall_and_repair_carry_on_when_a_node_is_killed_in_mid_wave() {
    let site = with_stage(16);
    let planner = Planner::start(&site, "https", free_port());
    let mut nodes = Vec::from_iter(["east", "north", "south", "west"].map(|name| {
        planner.sh(&format!("entail enrol join $(entail enrol invite {name}) --home {name}"));
        let line = format!("node --home {name} --planner {}", planner.url);
        site.fails(&line, "--simulated");
        (name, site.start(&format!("{line} --simulated")))
    }));
    planner.await_nodes(4);
    site.put("file", 90 * MIB);
    planner.sh("entail collection set data --domain library; entail archive src data");

    // The reader stalls, so that the node that is streaming is sure to be in the middle.
    let killed = std::thread::scope(|scope| {
        let reading = scope.spawn(|| {
            planner
                .sh("entail cat data file | (until [ -e go ]; do sleep 0.1; done; cmp - src/file)")
        });
        let clients = Vec::from_iter(nodes.iter().map(|(name, _)| client(&site, name)));
        let streaming = || clients.iter().position(|node| health(node).delivered_bytes > 20 << 20);
        wait_until(|| streaming().is_some());
        let (killed, process) = nodes.remove(streaming().unwrap());
        drop(process);
        fs::write(site.path("go"), "").unwrap();
        reading.join().unwrap();
        killed
    });
    planner.await_nodes(3);
    // Only a cartridge that has been written has a file.
    planner.sh(&format!(
        "for file in $(find {killed}/library -name '*.data' -size +0); do entail cartridge lost $(basename $file .data); done"
    ));
    assert!(planner.bash("entail repair --json").exits(0).json()["fragments"].as_u64() > Some(0));
    drop(nodes.remove(0));
    planner.sh("entail recall data copy");
    site.assert_same("src", "copy");
}

#[test]
fn a_pipe_that_stalls_still_gets_every_byte() {
    let site = Site::new();
    site.put("file", 50 * MIB);
    site.ok("archive src data");
    site.sh("entail cat data file | (sleep 2; cmp - src/file)");
}
