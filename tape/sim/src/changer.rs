//! The changer's commands.

use std::{collections::HashMap, ops::Range, time::Duration};

use entail_device::{
    ElementKind,
    scsi::{
        element_status::{
            ACCESSIBLE, ADDRESS_PAGE, BASE_BYTES, FULL, IDENTIFIERS, PRIMARY_TAG, SOURCE_VALID,
            TAG_BYTES, VENDOR_IDENTIFIER, VOLUME_TAGS,
        },
        inquiry::TYPE_CHANGER,
        opcode, padded, put,
        sense::{Code, Key},
    },
};

use crate::{
    Dvcid, Effect, Injection, Spec, Trigger,
    bus::Plant,
    command::{
        BAD_FIELD, BAD_OPCODE, Command, Exception, Outcome, check, lost, vendor_and_product,
        with_header,
    },
    drive::product,
    mechanics::Robot,
    state::{CartridgeState, PICKER, State, drive_index, serial_number},
};

pub(crate) struct SimChanger {
    pub robot: Robot,
    /// No move starts before this.
    pub floor: Duration,
    pub attention: Option<Code>,
    /// When each cartridge, by id, came to rest.
    arrivals: HashMap<u32, Duration>,
}

pub(crate) fn serial(spec: &Spec) -> String {
    serial_number('L', spec, 0)
}

impl SimChanger {
    pub fn new(spec: &Spec) -> Self {
        let mean_move = Duration::from_secs_f64(spec.robot_move_s / spec.pace.speedup());
        let robot = Robot::new(mean_move, spec.seed);
        Self { robot, floor: Duration::ZERO, attention: None, arrivals: HashMap::new() }
    }

    /// A command that takes time sets `span` to when it ran.
    pub fn execute(
        &mut self,
        plant: &Plant,
        command: &mut Command,
        span: &mut Range<Duration>,
    ) -> Outcome {
        let (store, spec) = (&plant.store, &plant.store.spec);
        if command.opcode() == opcode::INQUIRY {
            return command.answer_inquiry(TYPE_CHANGER, "SIM LIBRARY", &serial(spec));
        }
        if let Some(code) = self.attention.take() {
            return check(Key::UnitAttention, code);
        }
        match command.opcode() {
            opcode::TEST_UNIT_READY | opcode::INITIALIZE_ELEMENT_STATUS => Ok(0),
            opcode::MODE_SENSE_6 if command.cdb[2] == ADDRESS_PAGE => {
                command.answer(4..5, &store.read(|state| address_page(state, spec))?)
            }
            opcode::READ_ELEMENT_STATUS => {
                let reply = store.read(|state| element_status(state, spec, command))??;
                command.answer(if spec.quirks.length_16_bits { 8..10 } else { 7..10 }, &reply)
            }
            opcode::MOVE_MEDIUM => {
                let (from, to) = (command.field(4..6) as u16, command.field(6..8) as u16);
                self.move_medium(plant, from, to, span).map(|()| 0)
            }
            _ => Err(BAD_OPCODE.into()),
        }
    }

    fn move_medium(
        &mut self,
        plant: &Plant,
        from: u16,
        to: u16,
        span: &mut Range<Duration>,
    ) -> Result<(), Exception> {
        let (store, spec) = (&plant.store, &plant.store.spec);
        store.read(|state| check_move(state, spec, from, to))??;
        let indices = [from.min(to), from.max(to)].into_iter().filter_map(drive_index);
        let drives: Vec<_> = indices.map(|index| plant.drive(index)).collect();
        let mut drives: Vec<_> = drives.iter().map(|drive| drive.lock()).collect();
        for drive in &mut drives {
            drive.refresh()?;
            if drive.address() == from {
                drive.surrender()?;
            }
        }

        let (cartridge, struck) = store.update(|state| {
            check_move(state, spec, from, to)?;
            let struck = count_move(state, from, to);
            let fails = struck.iter().any(|injection| injection.effect == Effect::RobotFails);
            let Some(cartridge) = state.at_mut(from) else { return Err(BAD_FIELD.into()) };
            let source = cartridge.source;
            cartridge.move_to(Some(if fails { PICKER } else { to }));
            if from == PICKER {
                cartridge.source = source;
            }
            Ok::<_, Exception>((cartridge.id, struck))
        })?;

        let arrival = self.arrivals.entry(cartridge).or_default();
        let earliest = self.floor.max(store.wall_clock()).max(*arrival);
        let earliest = drives.iter().map(|drive| drive.now()).fold(earliest, Duration::max);
        *span = self.robot.book(earliest, from, to);
        *arrival = span.end;
        for drive in &mut drives {
            drive.wait_until(span.end);
            drive.refresh()?;
        }

        let mut outcome = Ok(());
        for injection in struck {
            match injection.effect {
                Effect::RobotFails => outcome = check(Key::HardwareError, Code::POSITIONING),
                Effect::ChangerReset => {
                    self.attention = Some(Code::RESET);
                    outcome = lost("the changer was reset");
                }
                _ => drives
                    .iter_mut()
                    .filter(|drive| drive.address() == to)
                    .try_for_each(|drive| drive.suffer(&injection))?,
            }
        }
        outcome
    }
}

fn check_move(state: &State, spec: &Spec, from: u16, to: u16) -> Result<(), Exception> {
    let exists = |address| {
        ElementKind::ALL.iter().any(|&kind| state.addresses(spec, kind).contains(&address))
    };
    let is_dead = |address| drive_index(address).is_some_and(|index| state.drives[index].dead);
    let refusal = if !exists(from) || !exists(to) || to == PICKER {
        Code::BAD_ELEMENT
    } else if state.at(from).is_none() {
        Code::SOURCE_EMPTY
    } else if state.at(to).is_some() {
        Code::DESTINATION_FULL
    } else if from != PICKER && state.at(PICKER).is_some() {
        Code::PICKER_FULL
    } else if is_dead(from) || is_dead(to) {
        return check(Key::HardwareError, Code::LOAD_FAILED);
    } else {
        return Ok(());
    };
    check(Key::IllegalRequest, refusal)
}

/// Counts a move against the injections that wait for one, and takes out those that it sets off.
fn count_move(state: &mut State, from: u16, to: u16) -> Vec<Injection> {
    let serial = |address| Some(state.drives[drive_index(address)?].serial.as_str());
    let (from, to) = (serial(from), serial(to));
    let strikes = |(_, injection): &mut (u32, Injection)| {
        let involved = |serial: Option<&str>| serial.is_some_and(|found| injection.concerns(found));
        let (fills, empties) = (involved(to), involved(from));
        match &mut injection.when {
            _ if injection.drive.is_some() && !fills && !empties => false,
            Trigger::AfterMoves(0) => fills || injection.effect.strikes_robot(),
            Trigger::AfterMoves(left) => {
                *left -= 1;
                false
            }
            _ => false,
        }
    };
    state.injections.extract_if(.., strikes).map(|(_, injection)| injection).collect()
}

fn address_page(state: &State, spec: &Spec) -> Vec<u8> {
    let mut reply = vec![23, 0, 0, 0, ADDRESS_PAGE, 18];
    for addresses in ElementKind::ALL.map(|kind| state.addresses(spec, kind)) {
        reply.extend(addresses.start.to_be_bytes());
        reply.extend((addresses.len() as u16).to_be_bytes());
    }
    reply.extend([0, 0]);
    reply
}

fn element_status(state: &State, spec: &Spec, command: &Command) -> Result<Vec<u8>, Exception> {
    let quirks = &spec.quirks;
    let (tags, identifiers) =
        (command.cdb[1] & VOLUME_TAGS != 0, command.cdb[6] & IDENTIFIERS != 0);
    let (first, most) = (command.field(2..4) as u16, command.field(4..6) as u16);
    let refuses_identifiers =
        quirks.dvcid == Dvcid::Absent || (quirks.dvcid == Dvcid::NotWithVolumeTags && tags);
    if (identifiers && refuses_identifiers)
        || (tags && quirks.no_barcode_reader)
        || quirks.max_elements.is_some_and(|limit| most > limit)
    {
        return Err(BAD_FIELD.into());
    }

    let places: HashMap<_, _> = state.cartridges.iter().map(|found| (found.place, found)).collect();
    let (mut pages, mut reported) = (Vec::new(), Vec::new());
    let wanted = |kind: &ElementKind| [0, *kind as u8].contains(&(command.cdb[1] & 0x0F));
    for kind in ElementKind::ALL.into_iter().filter(wanted) {
        let addresses = state.addresses(spec, kind).filter(|&address| address >= first);
        let mut descriptors = Vec::new();
        for address in addresses.take(usize::from(most) - reported.len()) {
            let mut bytes = descriptor(address, places.get(&Some(address)).copied(), spec, tags);
            bytes.extend(match drive_index(address).filter(|_| identifiers) {
                Some(index) => identifier(state, index),
                None => vec![0; 4],
            });
            descriptors.push(bytes);
            reported.push(address);
        }
        if let Some(sample) = descriptors.first() {
            let mut page = with_header(8, 5..8, &descriptors.concat());
            (page[0], page[1]) = (kind as u8, if tags { PRIMARY_TAG } else { 0 });
            put(&mut page, 2..4, sample.len() as u64);
            pages.extend(page);
        }
    }
    let mut reply = with_header(8, 5..8, &pages);
    put(&mut reply, 0..2, reported.iter().min().copied().unwrap_or(0).into());
    put(&mut reply, 2..4, reported.len() as u64);
    Ok(reply)
}

fn descriptor(address: u16, content: Option<&CartridgeState>, spec: &Spec, tag: bool) -> Vec<u8> {
    let mut bytes = vec![0; BASE_BYTES + if tag { TAG_BYTES } else { 0 }];
    put(&mut bytes, 0..2, address.into());
    bytes[2] = ACCESSIBLE;
    let Some(cartridge) = content else { return bytes };
    bytes[2] |= FULL;
    if let Some(source) = cartridge.source {
        bytes[9] = SOURCE_VALID;
        put(&mut bytes, 10..12, source.into());
    }
    if tag {
        let short = cartridge.barcode.get(..6).filter(|_| spec.quirks.six_character_barcodes);
        bytes[BASE_BYTES..][..32].copy_from_slice(&padded(short.unwrap_or(&cartridge.barcode), 32));
    }
    bytes
}

fn identifier(state: &State, index: usize) -> Vec<u8> {
    const ASCII: u8 = 0x02;
    let drive = &state.drives[index];
    let value = [vendor_and_product(&product(drive.generation)), padded(&drive.serial, 10)];
    let mut bytes = with_header(4, 3..4, &value.concat());
    (bytes[0], bytes[1]) = (ASCII, VENDOR_IDENTIFIER);
    bytes
}
