//! Persistent reservations. All processes that share the library's folder count as one host.

use entail_device::scsi::{
    get, put,
    reservation::{
        EXCLUSIVE_ACCESS, PREEMPT, READ_RESERVATION, REGISTER_AND_IGNORE, RELEASE, RESERVE,
    },
};

use super::SimDrive;
use crate::{
    command::{BAD_FIELD, BAD_PARAMETER, Command, Exception, Outcome, with_header},
    state::{DriveState, Holder},
};

impl SimDrive {
    pub(super) fn reserve_in(&self, command: &mut Command) -> Outcome {
        if command.cdb[1] != READ_RESERVATION {
            return Err(BAD_FIELD.into());
        }
        let key = match self.state.holder {
            Some(Holder::OtherHost { key }) => Some(key),
            Some(Holder::ThisHost) => self.state.registered,
            None => None,
        };
        let mut descriptor = [0; 16];
        put(&mut descriptor, 0..8, key.unwrap_or(0));
        descriptor[13] = EXCLUSIVE_ACCESS;
        command.answer(7..9, &with_header(8, 4..8, if key.is_some() { &descriptor } else { &[] }))
    }

    pub(super) fn reserve_out(&mut self, command: &Command) -> Outcome {
        let parameters = command.parameters(5..9)?;
        let keys = get(parameters, 0..8).zip(get(parameters, 8..16));
        let (own_key, other_key) = keys.ok_or(BAD_PARAMETER)?;
        self.change_drive(|drive| change(drive, command.cdb[1], own_key, other_key))??;
        Ok(parameters.len())
    }
}

fn change(drive: &mut DriveState, action: u8, own: u64, other: u64) -> Result<(), Exception> {
    let ours = drive.holder == Some(Holder::ThisHost);
    match action {
        REGISTER_AND_IGNORE => {
            drive.registered = (other != 0).then_some(other);
            drive.holder.take_if(|_| ours && other == 0);
        }
        RESERVE | RELEASE | PREEMPT if drive.registered != Some(own) => {
            return Err(Exception::Conflict);
        }
        RELEASE => drive.holder = drive.holder.filter(|_| !ours),
        RESERVE if ours || drive.holder.is_none() => drive.holder = Some(Holder::ThisHost),
        PREEMPT if drive.holder == Some(Holder::OtherHost { key: other }) => {
            drive.holder = Some(Holder::ThisHost);
        }
        RESERVE | PREEMPT => return Err(Exception::Conflict),
        _ => return Err(BAD_FIELD.into()),
    }
    Ok(())
}
