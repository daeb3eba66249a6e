//! A TCP relay that fails on request.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

#[derive(Default)]
pub struct Faults {
    /// Nothing passes, and nothing is closed.
    pub cut: AtomicBool,
    /// Each connection is closed once it has carried this much one way. 0 is never.
    pub reset_after_bytes: AtomicUsize,
    pub resets: AtomicUsize,
    pub bytes: AtomicUsize,
}

/// Returns where it listens.
pub fn relay(to: SocketAddr, faults: &Arc<Faults>) -> SocketAddr {
    let (listener, faults) = (TcpListener::bind("127.0.0.1:0").unwrap(), faults.clone());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(to) else { continue };
            for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                let faults = faults.clone();
                std::thread::spawn(move || carry(from, to, &faults));
            }
        }
    });
    address
}

fn carry(mut from: TcpStream, mut to: TcpStream, faults: &Faults) {
    let (mut buffer, mut carried) = (vec![0; 256 << 10], 0);
    to.set_nodelay(true).ok();
    while let Ok(bytes @ 1..) = from.read(&mut buffer) {
        while faults.cut.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(10));
        }
        carried += bytes;
        if (1..carried).contains(&faults.reset_after_bytes.load(Relaxed)) {
            faults.resets.fetch_add(1, Relaxed);
            from.shutdown(Shutdown::Both).ok();
            to.shutdown(Shutdown::Both).ok();
        }
        if to.write_all(&buffer[..bytes]).is_err() {
            break;
        }
        faults.bytes.fetch_add(bytes, Relaxed);
    }
    to.shutdown(Shutdown::Write).ok();
}
