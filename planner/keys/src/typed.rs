//! Short secrets that people print, retype and save again: hexadecimal digits with a checksum.

use std::path::Path;

use entail_api::{Result, failed};
use zeroize::Zeroizing;

use crate::disk;

const SUM_BYTES: usize = 4;
const LINE_BYTES: usize = 14;

fn sum(kind: &str, bytes: &[u8]) -> [u8; SUM_BYTES] {
    let hash = blake3::Hasher::new().update(kind.as_bytes()).update(bytes).finalize();
    std::array::from_fn(|at| hash.as_bytes()[at])
}

pub fn write(kind: &str, title: &str, bytes: &[u8]) -> Zeroizing<String> {
    let mut text = Zeroizing::new(format!("# {title}\n"));
    for line in Zeroizing::new([bytes, &sum(kind, bytes)].concat()).chunks(LINE_BYTES) {
        text.push_str(&Vec::from_iter(line.chunks(2).map(hex::encode)).join(" "));
        text.push('\n');
    }
    text
}

/// Every secret in a file. Comments, case, spacing and punctuation do not count.
pub fn read<const N: usize>(kind: &str, path: &Path) -> Result<Zeroizing<Vec<[u8; N]>>> {
    let failure = |problem: String| failed(format!("{}: {problem}", path.display()));
    let mut text = disk::read_small(path)?;
    // All that matters is ASCII, so this makes every encoding that an editor offers the same.
    text.retain(|byte| (1..0x80).contains(byte));
    let mut digits = Zeroizing::new(Vec::new());
    for (number, line) in text.split(|&byte| byte == b'\n').enumerate() {
        let parts = line.split(|&byte| byte == b'\r');
        let written = parts.flat_map(|part| part.iter().take_while(|&&byte| byte != b'#'));
        for byte in written.filter(|byte| byte.is_ascii_alphanumeric()) {
            digits.push(match byte.to_ascii_lowercase() {
                b'o' => b'0',
                b'i' | b'l' => b'1',
                digit if digit.is_ascii_hexdigit() => digit,
                _ => {
                    return Err(failure(format!(
                        "line {} has a letter that no {kind} has; start any note with #",
                        number + 1
                    )));
                }
            });
        }
    }
    let wanted = 2 * (N + SUM_BYTES);
    if digits.is_empty() || digits.len() % wanted != 0 {
        return Err(failure(format!(
            "it has {} digits, and each {kind} has {wanted}",
            digits.len()
        )));
    }
    let bytes = Zeroizing::new(hex::decode(&*digits).map_err(failed)?);
    let checked = bytes.chunks(N + SUM_BYTES).map(|one| {
        let sound = one.split_first_chunk().filter(|(body, rest)| sum(kind, *body) == **rest);
        let mistyped = || failure(format!("the {kind} fails its checksum; a digit is wrong"));
        sound.map(|(body, _)| *body).ok_or_else(mistyped)
    });
    checked.collect::<Result<_>>().map(Zeroizing::new)
}
