//! Operation codes.

macro_rules! opcodes {
    ($($constant:ident = $code:literal $name:literal,)*) => {
        $(pub const $constant: u8 = $code;)*

        pub fn name(opcode: u8) -> &'static str {
            match opcode {
                $($constant => $name,)*
                _ => "an unnamed command",
            }
        }
    };
}

opcodes! {
    TEST_UNIT_READY = 0x00 "TEST UNIT READY",
    REWIND = 0x01 "REWIND",
    FORMAT_MEDIUM = 0x04 "FORMAT MEDIUM",
    READ_BLOCK_LIMITS = 0x05 "READ BLOCK LIMITS",
    INITIALIZE_ELEMENT_STATUS = 0x07 "INITIALIZE ELEMENT STATUS",
    READ = 0x08 "READ",
    WRITE = 0x0A "WRITE",
    WRITE_FILEMARKS = 0x10 "WRITE FILEMARKS",
    SPACE = 0x11 "SPACE",
    INQUIRY = 0x12 "INQUIRY",
    MODE_SENSE_6 = 0x1A "MODE SENSE",
    LOAD_UNLOAD = 0x1B "LOAD/UNLOAD",
    READ_POSITION = 0x34 "READ POSITION",
    LOG_SENSE = 0x4D "LOG SENSE",
    MODE_SELECT = 0x55 "MODE SELECT",
    MODE_SENSE = 0x5A "MODE SENSE",
    RESERVE_IN = 0x5E "PERSISTENT RESERVE IN",
    RESERVE_OUT = 0x5F "PERSISTENT RESERVE OUT",
    ALLOW_OVERWRITE = 0x82 "ALLOW OVERWRITE",
    READ_ATTRIBUTE = 0x8C "READ ATTRIBUTE",
    WRITE_ATTRIBUTE = 0x8D "WRITE ATTRIBUTE",
    LOCATE = 0x92 "LOCATE",
    MAINTENANCE_IN = 0xA3 "MAINTENANCE IN",
    MAINTENANCE_OUT = 0xA4 "MAINTENANCE OUT",
    MOVE_MEDIUM = 0xA5 "MOVE MEDIUM",
    READ_ELEMENT_STATUS = 0xB8 "READ ELEMENT STATUS",
}

/// The top three bits of an operation code fix the length of its command.
pub fn cdb_length(opcode: u8) -> usize {
    match opcode >> 5 {
        0 => 6,
        1 | 2 => 10,
        5 => 12,
        _ => 16,
    }
}
