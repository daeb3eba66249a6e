//! The client's end of a stream that a node serves over TLS.

use std::{
    collections::VecDeque,
    fmt,
    io::{self, BufReader, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use serde::{Deserialize, Serialize};

use crate::{
    Ack, Cause, Failure, Frame, Hangup, Put, Upload,
    wire::{self, FromClient, FromNode, PUTS_IN_FLIGHT, Patience},
};

const REDIAL_AFTER: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 256 << 10;

/// Lets its first holder into one stream.
#[derive(Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Ticket {
    /// `HOST:PORT` of the shard.
    pub address: String,
    /// The name in the node's certificate.
    pub server: String,
    /// The certificate, in PEM, of the authority that issued it.
    pub authority: String,
    #[serde(with = "entail_codec::hexed")]
    #[schema(value_type = String, pattern = "^[0-9a-fA-F]{64}$")]
    pub secret: [u8; 32],
    #[schema(value_type = u32)]
    pub patience_ms: Patience,
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ticket({})", self.address)
    }
}

impl Ticket {
    /// Takes frames until the stream ends. `take` is offered each until it says that it has it, and
    /// may wait for the time given. It is called with none while the stream is idle.
    pub fn receive(
        &self,
        mut take: impl FnMut(Option<&Frame>, Duration) -> Result<bool, Hangup>,
    ) -> Result<(), Failure> {
        let (dialler, tick, mut received) = (Dialler::new(self)?, self.patience_ms.ping(), 0);
        loop {
            let (mut line, _) = dialler.dial(received)?;
            while let Ok((head, data)) = line.read() {
                let frame = match head {
                    FromNode::Frame(runs) => {
                        Some(wire::frame(runs, data).map_err(|e| self.lost(e))?)
                    }
                    FromNode::End => return Ok(()),
                    FromNode::Failed(failure) => return Err(failure),
                    _ => None,
                };
                let mut done = false;
                while !done {
                    let Ok(taken) = take(frame.as_ref(), tick) else {
                        line.hang_up();
                        return Err(Failure::cancelled());
                    };
                    done = taken || frame.is_none();
                    received += u64::from(taken && frame.is_some());
                    // If the line is down, the next read says so.
                    line.write(&FromClient::Received(received), &[]).ok();
                }
            }
        }
    }

    pub(crate) fn upload(&self) -> Result<Upload, Failure> {
        let dialler = Dialler::new(self)?;
        let (line, _) = dialler.dial(0)?;
        let ((puts, queue), (replies, acks)) = (flume::bounded(2), flume::unbounded());
        let mut sender = Sender { queue, replies, unanswered: VecDeque::new(), answered: 0 };
        std::thread::spawn(move || {
            if let Err(failure) = sender.run(&dialler, line) {
                sender.replies.send(Err(failure)).ok();
            }
        });
        Ok(Upload { puts, acks })
    }

    fn lost(&self, cause: impl fmt::Display) -> Failure {
        let Self { server, address, .. } = self;
        Failure::new(Cause::Unreachable, format!("no stream to {server} at {address}: {cause}"))
    }
}

struct Sender {
    queue: flume::Receiver<Put>,
    replies: flume::Sender<Result<Ack, Failure>>,
    unanswered: VecDeque<Put>,
    answered: u64,
}

impl Sender {
    fn run(&mut self, dialler: &Dialler, mut line: Line) -> Result<(), Failure> {
        let mut sent = 0;
        loop {
            match self.converse(&mut line, sent, dialler.ticket.patience_ms.ping()) {
                Ok(ending) => return ending,
                Err(_) => drop(line),
            }
            let had;
            (line, had) = dialler.dial(self.answered)?;
            sent = had.saturating_sub(self.answered) as usize;
        }
    }

    /// `sent` of the unanswered puts have reached the node. An error is the line's.
    fn converse(
        &mut self,
        line: &mut Line,
        mut sent: usize,
        tick: Duration,
    ) -> io::Result<Result<(), Failure>> {
        let mut ended = false;
        loop {
            while !ended && self.unanswered.len() < PUTS_IN_FLIGHT {
                let idle = self.unanswered.is_empty();
                match self.queue.recv_timeout(if idle { tick } else { Duration::ZERO }) {
                    Ok(put) => self.unanswered.push_back(put),
                    Err(flume::RecvTimeoutError::Disconnected) if idle => {
                        line.write(&FromClient::End, &[])?;
                        ended = true;
                    }
                    Err(_) if idle => line.write(&FromClient::Received(self.answered), &[])?,
                    Err(_) => break,
                }
            }
            while let Some(Put { data, cuts }) = self.unanswered.get(sent) {
                let bytes = cuts.iter().fold(0, |sum, cut| cut.bytes.saturating_add(sum));
                let Some(data) = data.get(..bytes).filter(|_| bytes <= wire::MAX_DATA_BYTES) else {
                    return Ok(Err(Failure::new(Cause::Node, "a put is too long")));
                };
                line.write(&FromClient::Put(cuts.clone()), data)?;
                sent += 1;
            }
            match line.read()?.0 {
                FromNode::Sealed(sealed) => {
                    let spent = self.unanswered.pop_front();
                    let spent = spent.ok_or_else(|| wire::malformed("an ack has no put"))?;
                    (sent, self.answered) = (sent.saturating_sub(1), self.answered + 1);
                    self.replies.send(Ok(Ack { sealed, spent })).ok();
                }
                FromNode::End if ended => return Ok(Ok(())),
                FromNode::Failed(failure) => return Ok(Err(failure)),
                _ => line.write(&FromClient::Received(self.answered), &[])?,
            }
        }
    }
}

struct Dialler {
    ticket: Ticket,
    config: Arc<ClientConfig>,
    server: ServerName<'static>,
    holder: [u8; 16],
}

impl Dialler {
    fn new(ticket: &Ticket) -> Result<Self, Failure> {
        let mut roots = RootCertStore::empty();
        let authority = CertificateDer::from_pem_slice(ticket.authority.as_bytes());
        roots.add(authority.map_err(|e| ticket.lost(e))?).map_err(|e| ticket.lost(e))?;
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(|e| ticket.lost(e))?;
        Ok(Self {
            config: Arc::new(builder.with_root_certificates(roots).with_no_client_auth()),
            server: ticket.server.clone().try_into().map_err(|e| ticket.lost(e))?,
            ticket: ticket.clone(),
            holder: rand::random(),
        })
    }

    /// Also returns how many puts the node has had.
    fn dial(&self, received: u64) -> Result<(Line, u64), Failure> {
        let started = Instant::now();
        loop {
            let error = match self.greet(received) {
                Ok((line, FromNode::Welcome(had))) => return Ok((line, had)),
                Ok((_, FromNode::Failed(failure))) => return Err(failure),
                Ok(_) => wire::malformed("it gave no welcome"),
                Err(error) => error,
            };
            let hopeless = error.kind() == io::ErrorKind::InvalidData;
            if hopeless || started.elapsed() > self.ticket.patience_ms.whole() {
                return Err(self.ticket.lost(error));
            }
            std::thread::sleep(REDIAL_AFTER);
        }
    }

    fn greet(&self, received: u64) -> io::Result<(Line, FromNode)> {
        let silence = self.ticket.patience_ms.silence();
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in self.ticket.address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, silence));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(silence))?;
        socket.set_write_timeout(Some(silence))?;
        let tls = ClientConnection::new(self.config.clone(), self.server.clone());
        let mut tls = tls.map_err(io::Error::other)?;
        tls.set_buffer_limit(Some(BUFFER_BYTES));
        let socket = Socket(BufReader::with_capacity(BUFFER_BYTES, socket));
        let mut line = Line(StreamOwned::new(tls, socket));
        let Self { ticket: Ticket { secret, .. }, holder, .. } = *self;
        line.write(&FromClient::Hello { secret, holder, received }, &[])?;
        line.read().map(|(head, _)| (line, head))
    }
}

#[expect(deprecated, reason = "ring is the cipher library that chunks already depend on")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

struct Line(StreamOwned<ClientConnection, Socket>);

impl Line {
    fn write(&mut self, head: &FromClient, data: &[u8]) -> io::Result<()> {
        self.0.write_all(&wire::encode(head, data.len()))?;
        self.0.write_all(data)?;
        self.0.flush()
    }

    fn read(&mut self) -> io::Result<(FromNode, Vec<u8>)> {
        let mut start = [0; 8];
        self.0.read_exact(&mut start)?;
        let (head_bytes, data_bytes) = wire::lengths(start, FromNode::MAX_HEAD_BYTES)?;
        let (mut head, mut data) = (vec![0; head_bytes], vec![0; data_bytes]);
        self.0.read_exact(&mut head)?;
        self.0.read_exact(&mut data)?;
        Ok((wire::decode(&head)?, data))
    }

    /// Closing with frames unread would reset the connection before the node had read why.
    fn hang_up(mut self) {
        if self.write(&FromClient::End, &[]).is_ok() {
            io::copy(&mut self.0.sock, &mut io::sink()).ok();
        }
    }
}

/// rustls reads a few kilobytes at a time.
struct Socket(BufReader<TcpStream>);

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
