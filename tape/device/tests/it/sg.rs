use std::sync::Arc;

use entail_device::{Bus, Drive, DriveOptions, Fault, Transport, TransportError};

#[test]
fn a_node_that_is_no_tape_device_is_never_opened() {
    let error = entail_device::SgBus.open("/dev/null").err().unwrap();
    assert!(error.to_string().contains("not the sg node of a tape drive"), "{error}");
}

struct Forbidden;

impl Bus for Forbidden {
    fn devices(&self) -> Result<Vec<String>, TransportError> {
        Ok(vec!["sg3".to_owned()])
    }

    fn open(&self, path: &str) -> Result<Box<dyn Transport>, TransportError> {
        let source = std::io::ErrorKind::PermissionDenied.into();
        Err(TransportError::Open { path: path.to_owned(), source })
    }
}

#[test]
fn a_node_without_permission_is_named_with_the_remedy() {
    let options = DriveOptions { reservation_key: 1, append_only: true };
    let error = Drive::open(Arc::new(Forbidden), "HU1234", options).err().unwrap();
    assert_eq!(error.fault(), Fault::Gone);
    assert!(error.to_string().contains("cannot open sg3: permission denied"), "{error}");
    assert_eq!(entail_device::scan(&Forbidden).unwrap().problems.len(), 1);
    let checks = entail_device::host_checks(&Forbidden);
    assert!(checks.iter().any(|check| !check.ok && check.mend.contains("group")));
}
