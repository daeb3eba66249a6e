//! Which bag goes on which cartridge: the largest first, each on the first that has room.

use bytesize::ByteSize;
use entail_api::{Result, failed};
use entail_wave::RawMedium;
use itertools::Itertools;

use super::SourceBag;

/// Labels, the empty index, and the front files' own text.
const VOLUME_BYTES: u64 = 64 << 10;

/// For each cartridge, its bags in the order given.
pub fn pack(bags: &[SourceBag<'_>], media: &[RawMedium]) -> Result<Vec<Vec<usize>>> {
    let mut rooms =
        Vec::from_iter(media.iter().map(|it| it.room_bytes.saturating_sub(VOLUME_BYTES)));
    let (largest, mut shares) =
        (rooms.iter().copied().max().unwrap_or(0), vec![Vec::new(); media.len()]);
    let size = |bytes| ByteSize(bytes).display().si();
    for (at, bag) in
        bags.iter().enumerate().sorted_by_key(|(_, it)| std::cmp::Reverse(it.tape_bytes))
    {
        let Some(first) = rooms.iter().position(|&room| room >= bag.tape_bytes) else {
            let (name, needs) = (&bag.name, size(bag.tape_bytes));
            return Err(failed(match bag.tape_bytes > largest {
                true => format!(
                    "{name} needs {needs}, and is larger than a cartridge, which takes {}",
                    size(largest)
                ),
                false => format!(
                    "{name} needs {needs}, and the other bags leave no room for it; name more cartridges"
                ),
            }));
        };
        rooms[first] -= bag.tape_bytes;
        shares[first].push(at);
    }
    shares.iter_mut().for_each(|share| share.sort_unstable());
    Ok(shares)
}
