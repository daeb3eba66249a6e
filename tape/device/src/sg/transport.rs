//! Commands through the sg v3 interface.
//!
//! Each is submitted with write(), awaited with poll() and collected with read(). The SG_IO ioctl
//! would be shorter, but a signal or a debugger restarts it, and the restart sends the command
//! again: a record written twice, or one skipped.

use std::{
    ffi::{c_int, c_void},
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    ptr,
    sync::LazyLock,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, poll};

use super::bindings::{
    SG_DXFER_FROM_DEV, SG_DXFER_NONE, SG_DXFER_TO_DEV, SG_FLAG_DIRECT_IO, SG_GET_RESERVED_SIZE,
    SG_GET_SG_TABLESIZE, SG_GET_VERSION_NUM, SG_INFO_DIRECT_IO, SG_SET_RESERVED_SIZE, sg_io_hdr,
};
use crate::{
    Completion, Data, IoMode, Status, Transport, TransportError,
    scsi::{
        opcode,
        sense::{SENSE_BYTES, SenseBytes},
    },
};

/// A record of 1 MiB, and a page for its CRC. A transfer larger than the reserved buffer makes the
/// kernel allocate, which can fail.
const RESERVED_BYTES: c_int = (1 << 20) + 4096;
const PAGE_BYTES: usize = 4096;
const VERSION_3: c_int = 30000;

const GOOD: u8 = 0x00;
const CHECK_CONDITION: u8 = 0x02;
const BUSY: u8 = 0x08;
const RESERVATION_CONFLICT: u8 = 0x18;
const TASK_SET_FULL: u8 = 0x28;
const HOST_OK: u16 = 0x00;
const HOST_NO_CONNECTION: u16 = 0x01;
const HOST_TIMEOUT: u16 = 0x03;
const HOST_RESET: u16 = 0x08;
const DRIVER_TIMEOUT: u16 = 0x06;
const DRIVER_SENSE: u16 = 0x08;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) struct SgTransport {
    /// Closed if a command could not be collected, so that no later read() can deliver its data to
    /// a buffer that is gone.
    file: Option<File>,
    max_transfer_bytes: usize,
    ask_direct: bool,
    /// How the latest record crossed. The kernel copies, unasked, a buffer whose address or length
    /// does not suit the adapter.
    io_mode: IoMode,
}

/// The requests used here each read or write one int.
fn int_ioctl(file: &File, request: u32, mut value: c_int) -> io::Result<c_int> {
    // SAFETY: the descriptor is open, and the request touches only `value`, which outlives the call.
    match unsafe { libc::ioctl(file.as_raw_fd(), request as libc::Ioctl, &raw mut value) } {
        0.. => Ok(value),
        _ => Err(io::Error::last_os_error()),
    }
}

impl SgTransport {
    pub fn open(path: &str, direct_io: bool) -> io::Result<Self> {
        LazyLock::force(&ORIGIN);
        // Write access lifts the kernel's filter on commands. Without O_NONBLOCK the open would
        // wait for any program that holds the node exclusively.
        let file =
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        if int_ioctl(&file, SG_GET_VERSION_NUM, 0)? < VERSION_3 {
            return Err(io::Error::other("the sg driver is older than version 3"));
        }
        int_ioctl(&file, SG_SET_RESERVED_SIZE, RESERVED_BYTES)?;
        // The kernel grants what it can, and never more than the adapter's largest transfer.
        let reserved_bytes = int_ioctl(&file, SG_GET_RESERVED_SIZE, 0)?.max(0) as usize;
        // That leaves out the limit on segments, and mhVTL's adapter takes one page in each.
        let segments = int_ioctl(&file, SG_GET_SG_TABLESIZE, 0)?.max(1) as usize;
        let max_transfer_bytes = reserved_bytes.min(segments * PAGE_BYTES);
        let io_mode = if direct_io { IoMode::Direct } else { IoMode::Copied };
        Ok(Self { file: Some(file), max_transfer_bytes, ask_direct: direct_io, io_mode })
    }
}

/// Queues a command. An error means that nothing was queued.
///
/// # Safety
///
/// The buffers that `header` points to must stay valid, and otherwise untouched, until the command
/// has been collected or `file` is closed.
unsafe fn submit(file: &File, header: &sg_io_hdr) -> io::Result<()> {
    let bytes = ptr::from_ref(header).cast::<c_void>();
    // SAFETY: the header is valid for its size, and the caller vouches for what it points to.
    match unsafe { libc::write(file.as_raw_fd(), bytes, size_of::<sg_io_hdr>()) } {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Waits for the one command in flight. The kernel enforces its timeout, so this needs none.
///
/// # Safety
///
/// The buffers given to [`submit`] must still be valid: the kernel fills them now.
unsafe fn collect(file: &File, header: &mut sg_io_hdr) -> io::Result<()> {
    loop {
        // Whatever ends the wait, read() tells whether the command has.
        let _ = poll(&mut [PollFd::new(file, PollFlags::IN)], None);
        let bytes = ptr::from_mut(header).cast::<c_void>();
        // SAFETY: the header is valid for its size, and the caller vouches for the buffers.
        if unsafe { libc::read(file.as_raw_fd(), bytes, size_of::<sg_io_hdr>()) } >= 0 {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        if !matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) {
            return Err(error);
        }
    }
}

fn failure(action: &str, source: io::Error) -> TransportError {
    match source.raw_os_error() {
        Some(libc::ENODEV | libc::ENXIO | libc::EIO) => TransportError::Lost("the device is gone"),
        _ => TransportError::Host { action: action.to_owned(), source },
    }
}

fn status_of(
    header: &sg_io_hdr,
    sense: &[u8],
    timeout: Duration,
) -> Result<Status, TransportError> {
    let sense = &sense[..sense.len().min(header.sb_len_wr.into())];
    // The device's status comes first: some kernels add a host error to a reservation conflict.
    match (header.status, header.host_status, header.driver_status & 0x0F) {
        (RESERVATION_CONFLICT, ..) => Ok(Status::ReservationConflict),
        (CHECK_CONDITION, ..) | (GOOD, HOST_OK, DRIVER_SENSE) if !sense.is_empty() => {
            Ok(Status::CheckCondition(SenseBytes::new(sense)))
        }
        (BUSY | TASK_SET_FULL, HOST_OK, _) => Ok(Status::Busy),
        (_, HOST_TIMEOUT, _) | (_, _, DRIVER_TIMEOUT) => Err(TransportError::TimedOut(timeout)),
        (GOOD, HOST_OK, 0) => Ok(Status::Good),
        (GOOD, HOST_OK, _) => Err(TransportError::Lost("the adapter's driver failed")),
        (status, HOST_OK, _) => Ok(Status::Other(status)),
        (_, HOST_NO_CONNECTION, _) => Err(TransportError::Lost("no connection")),
        (_, HOST_RESET, _) => Err(TransportError::Lost("the bus was reset")),
        _ => Err(TransportError::Lost("the adapter reported an error")),
    }
}

impl Transport for SgTransport {
    fn execute(
        &mut self,
        cdb: &[u8],
        data: Data<'_>,
        timeout: Duration,
    ) -> Result<Completion, TransportError> {
        let file = self.file.as_ref().ok_or(TransportError::Lost("the device is gone"))?;
        let length_bytes = data.length_bytes();
        let (dxfer_direction, dxferp) = match data {
            Data::None => (SG_DXFER_NONE, ptr::null_mut()),
            Data::FromDevice(buffer) => (SG_DXFER_FROM_DEV, buffer.as_mut_ptr()),
            Data::ToDevice(buffer) => (SG_DXFER_TO_DEV, buffer.as_ptr().cast_mut()),
        };
        let too_long = |_| failure("sending a command", io::ErrorKind::InvalidInput.into());
        let mut sense = [0; SENSE_BYTES];
        let mut header = sg_io_hdr {
            interface_id: c_int::from(b'S'),
            dxfer_direction,
            cmd_len: cdb.len().try_into().map_err(too_long)?,
            mx_sb_len: SENSE_BYTES as u8,
            iovec_count: 0,
            dxfer_len: length_bytes.try_into().map_err(too_long)?,
            dxferp: dxferp.cast(),
            cmdp: cdb.as_ptr().cast_mut(),
            sbp: sense.as_mut_ptr(),
            timeout: timeout.as_millis().min(i32::MAX as u128) as u32,
            flags: if self.ask_direct { SG_FLAG_DIRECT_IO } else { 0 },
            pack_id: 0,
            usr_ptr: ptr::null_mut(),
            status: 0,
            masked_status: 0,
            msg_status: 0,
            sb_len_wr: 0,
            host_status: 0,
            driver_status: 0,
            resid: 0,
            duration: 0,
            info: 0,
        };
        let started = Instant::now();
        // SAFETY: `cdb`, `data` and `sense` are borrowed until this function returns, and before it
        // does the command is collected or the file is closed. The kernel only reads `cdb` and data
        // that goes to the device.
        while let Err(error) = unsafe { submit(file, &header) } {
            match error.raw_os_error() {
                Some(libc::EINTR) => {}
                // Scattered pages can need more segments than the adapter has.
                Some(libc::EINVAL | libc::ENOMEM) if header.flags == SG_FLAG_DIRECT_IO => {
                    tracing::warn!(length_bytes, %error, "direct I/O was refused; copying instead");
                    (header.flags, self.ask_direct) = (0, false);
                }
                _ => return Err(failure("sending a command", error)),
            }
        }
        // SAFETY: the same borrows still hold.
        if let Err(error) = unsafe { collect(file, &mut header) } {
            self.file = None;
            tracing::warn!(%error, "a command could not be collected");
            return Err(TransportError::Lost("the device is gone"));
        }
        if matches!(cdb, [opcode::READ | opcode::WRITE, ..]) {
            let direct = header.info & SG_INFO_DIRECT_IO != 0;
            self.io_mode = if direct { IoMode::Direct } else { IoMode::Copied };
        }
        Ok(Completion {
            status: status_of(&header, &sense, timeout)?,
            residual_bytes: (header.resid.max(0) as usize).min(length_bytes),
            elapsed: started.elapsed(),
        })
    }

    fn now(&self) -> Duration {
        ORIGIN.elapsed()
    }

    fn sleep(&mut self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn max_transfer_bytes(&self) -> usize {
        self.max_transfer_bytes
    }

    fn io_mode(&self) -> IoMode {
        self.io_mode
    }
}
