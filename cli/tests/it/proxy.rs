//! A TCP link on loopback that can be cut.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

pub struct Proxy {
    pub port: u16,
    /// Rises as the link is cut and as it is mended, so it is odd while it is down.
    turn: Arc<AtomicU64>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), turn: Arc::default() };
        let turn = Arc::downgrade(&proxy.turn);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(turn) = turn.upgrade() else { return };
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
                for (from, to) in [(near, far), back] {
                    let turn = turn.clone();
                    thread::spawn(move || carry(from, to, &turn));
                }
            }
        });
        proxy
    }

    /// Nothing passes for that long, and neither end is told. Then every connection is closed.
    pub fn cut_for(&self, time: Duration) {
        self.turn.fetch_add(1, SeqCst);
        thread::sleep(time);
        self.turn.fetch_add(1, SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, turn: &AtomicU64) {
    let (born, mut buffer) = (turn.load(SeqCst) & !1, vec![0; 64 << 10]);
    from.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    to.set_nodelay(true).unwrap();
    while turn.load(SeqCst) <= born + 1 {
        let passed = match from.read(&mut buffer) {
            Ok(0) => false,
            Ok(bytes) => turn.load(SeqCst) != born || to.write_all(&buffer[..bytes]).is_ok(),
            Err(error) => error.kind() == std::io::ErrorKind::WouldBlock,
        };
        if !passed {
            break;
        }
    }
    while turn.load(SeqCst) == born + 1 {
        thread::sleep(Duration::from_millis(20));
    }
    to.shutdown(Shutdown::Both).ok();
}
