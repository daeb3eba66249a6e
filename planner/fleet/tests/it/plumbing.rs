//! The server and client that the planner shares with the node.

use std::{io::Read, net::TcpStream, time::Duration};

use axum::{Extension, Json, Router, body::Bytes, routing::post};
use entail_net::{Authority, Caller, Client, Limits, Peer, Role, Security, Server, Trust};

use crate::rig::identity;

fn authority() -> (tempfile::TempDir, Trust) {
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| {
            drop(scope.spawn(|| entail_net::provide(folder.path(), "local").unwrap()))
        });
    });
    let trust = entail_net::Identity::load(folder.path(), Role::Node).unwrap().trust().clone();
    (folder, trust)
}

/// It answers with the caller's name.
fn serve(trust: Trust, limits: Limits) -> String {
    let server =
        Server::bind("127.0.0.1:0".parse().unwrap(), Security::Plain(trust), limits).unwrap();
    let name = async |Extension(caller): Extension<Caller>, _: Bytes| {
        Json(caller.peer.map(|peer| peer.dns_name()))
    };
    let (address, router) = (server.address(), Router::new().route("/who", post(name)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(server.serve(router, std::future::pending())));
    address.to_string()
}

#[test]
fn plain_http_is_for_loopback_only_and_a_certificate_still_proves_who_calls() {
    let ((folder, trust), (other, _)) = (authority(), authority());
    let refusal = Server::bind(
        "0.0.0.0:0".parse().unwrap(),
        Security::Plain(trust.clone()),
        Limits::default(),
    );
    assert!(refusal.err().unwrap().to_string().contains("needs TLS"));
    assert!(
        Client::new("http://planner.invalid", "", None, None)
            .err()
            .unwrap()
            .to_string()
            .contains("https")
    );
    let url = format!("http://{}", serve(trust, Limits::default()));
    let who = |tls: Option<&tempfile::TempDir>| {
        let own = tls.map(|tls| identity(tls.path(), Role::Node, "east"));
        Client::new(&url, "", None, own.as_ref())
            .unwrap()
            .send::<Option<String>>("POST", "/who", &())
            .unwrap()
    };
    assert_eq!(
        [Some(&folder), Some(&other), None].map(who),
        [Some("east.node.entail".into()), None, None]
    );
    let (authority, peer) =
        (Authority::load(folder.path()).unwrap(), Peer::new(Role::Node, "east").unwrap());
    assert!(authority.issue(&peer, &["planner.entail".into()]).is_err());
}

#[test]
fn too_much_too_often_and_too_slowly_are_all_refused() {
    let header_timeout = Duration::from_millis(300);
    let limits =
        Limits { body_bytes: 1000, requests_per_second: 5, header_timeout, ..Limits::default() };
    let address = serve(authority().1, limits);
    let client = Client::new(&format!("http://{address}"), "", None, None).unwrap();
    let call =
        |path, bytes| client.call("POST", path, Some(("text/plain", &vec![0; bytes]))).map(drop);
    assert_eq!(
        call("/who", 5_000_000).unwrap_err().to_string(),
        "the limit on a request's body is 1000 bytes"
    );
    assert_eq!(call("/what", 0).unwrap_err().to_string(), "Not Found");
    assert!((0..1000).any(|_| call("/who", 1000).is_err_and(|error| error.status() == Some(429))));
    let mut silent = TcpStream::connect(&address).unwrap();
    silent.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    silent.read_to_end(&mut Vec::new()).unwrap();
}
