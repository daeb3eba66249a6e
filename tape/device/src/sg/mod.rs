//! The Linux SCSI generic driver: finding its tape devices, and checking the host's set-up.

#[allow(dead_code, non_camel_case_types)]
mod bindings;
#[allow(unsafe_code)]
mod transport;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use self::transport::SgTransport;
use crate::{
    Bus, Check, Transport, TransportError,
    scsi::inquiry::{self, TYPE_CHANGER, TYPE_TAPE},
};

const CLASS: &str = "/sys/class/scsi_generic";
const ALLOW_DIRECT_IO: &str = "/sys/module/sg/parameters/allow_dio";

/// The drives and changers of this host. It learns their types from sysfs, so it never opens a disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct SgBus;

/// The sysfs folder of the device behind an sg node, or behind a link to one.
fn sysfs(path: &str) -> Option<PathBuf> {
    let node = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    Some(Path::new(CLASS).join(node.file_name()?).join("device"))
}

fn is_tape_device(path: &str) -> bool {
    let kind = sysfs(path).and_then(|device| fs::read_to_string(device.join("type")).ok());
    matches!(kind.and_then(|kind| kind.trim().parse().ok()), Some(TYPE_TAPE | TYPE_CHANGER))
}

fn direct_io_allowed() -> bool {
    fs::read_to_string(ALLOW_DIRECT_IO).is_ok_and(|value| value.trim() == "1")
}

impl Bus for SgBus {
    fn numa_node(&self, path: &str) -> Option<usize> {
        let device = fs::canonicalize(sysfs(path)?).ok()?;
        let node = device.ancestors().find_map(|at| fs::read_to_string(at.join("numa_node")).ok());
        node?.trim().parse().ok()
    }

    fn devices(&self) -> Result<Vec<String>, TransportError> {
        let entries = match fs::read_dir(CLASS) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(source) => return Err(TransportError::Open { path: CLASS.to_owned(), source }),
        };
        let paths = entries.flatten().map(|entry| format!("/dev/{}", entry.file_name().display()));
        let mut paths: Vec<String> = paths.filter(|path| is_tape_device(path)).collect();
        paths.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        Ok(paths)
    }

    fn open(&self, path: &str) -> Result<Box<dyn Transport>, TransportError> {
        let opened = match is_tape_device(path) {
            true => SgTransport::open(path, direct_io_allowed()),
            false => Err(io::Error::other("not the sg node of a tape drive or changer")),
        };
        match opened {
            Ok(transport) => Ok(Box::new(transport)),
            Err(source) => Err(TransportError::Open { path: path.to_owned(), source }),
        }
    }

    fn cached_serial(&self, path: &str) -> Option<String> {
        inquiry::parse_serial(&fs::read(sysfs(path)?.join("vpd_pg80")).ok()?).ok()
    }

    fn checks(&self) -> Vec<Check> {
        let mut shared = self.devices().unwrap_or_default();
        shared.retain(|path| sysfs(path).is_some_and(|device| device.join("scsi_tape").exists()));
        let direct = direct_io_allowed();
        vec![
            Check::new(
                "direct I/O",
                direct,
                if direct { "allowed" } else { "off, so the kernel copies every record" },
                &format!(
                    "write 1 to {ALLOW_DIRECT_IO}, and put 'options sg allow_dio=1' in \
                     /etc/modprobe.d/entail.conf"
                ),
            ),
            Check::new(
                "st driver",
                shared.is_empty(),
                match shared.is_empty() {
                    true => "bound to no drive".to_owned(),
                    false => format!("also bound to {}", shared.join(", ")),
                },
                "st passes our reservation and rewinds on close: run 'modprobe -r st', and put \
                 'blacklist st' in /etc/modprobe.d/entail.conf",
            ),
        ]
    }
}
