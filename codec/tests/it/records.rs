use aes_gcm::{
    Aes256Gcm, KeyInit,
    aead::{Aead, Payload},
};
use entail_codec::{
    Error, LabelId, SealId, StripeId,
    block::{Carries, SOUND_RECORD_CRC, Trailer},
    chunk::{CHUNK_BYTES, Chunk, Chunks, Cipher, Packer, Unpacker},
    crc32c, decode,
    entry::{Entry, EntryPath, SealedEntry},
    keys::{KeyTree, Secret},
    root::Root,
    volume::{Index, Label},
};
use proptest::prelude::*;

const CHUNK: Chunk = Chunk { index: 258, last: true, plain_bytes: 5, packed_bytes: 0 };

fn sealed_hello() -> (Cipher, Vec<u8>) {
    let cipher = Cipher::new(&Secret([1; 32]), SealId([2; 16]));
    let mut sealed = [&b"hello"[..], &[0; 16]].concat();
    cipher.seal(CHUNK, &mut sealed);
    (cipher, sealed)
}

#[test]
fn another_implementation_of_gcm_opens_a_chunk() {
    let aad = [&[2; 16][..], &[0, 0, 0, 0, 0, 0, 1, 2], &[1]].concat();
    let nonce = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2];
    let payload = Payload { msg: &sealed_hello().1, aad: &aad };
    let plain = Aes256Gcm::new(&[1; 32].into()).decrypt(&nonce.into(), payload);
    assert_eq!(plain.unwrap(), b"hello");
}

#[test]
fn a_chunk_opens_only_as_what_it_was_sealed_as() {
    let (cipher, sealed) = sealed_hello();
    assert_eq!(cipher.open(CHUNK, &mut sealed.clone()).unwrap(), b"hello");
    for other in [
        Chunk { index: 259, ..CHUNK },
        Chunk { last: false, ..CHUNK },
        Chunk { packed_bytes: 5, ..CHUNK },
    ] {
        assert_eq!(cipher.open(other, &mut sealed.clone()), Err(Error::Authentication));
    }
    let other_object = Cipher::new(&Secret([1; 32]), SealId([3; 16]));
    assert!(other_object.open(CHUNK, &mut sealed.clone()).is_err());
}

#[test]
fn text_is_compressed_and_noise_is_left_raw() {
    let mut packer = Packer::new(1);
    let (mut out, mut back) = (vec![0; CHUNK_BYTES], vec![0; CHUNK_BYTES]);
    let text = b"line of text 123".repeat(CHUNK_BYTES / 16);
    let packed_bytes = usize::from(packer.pack(&text, &mut out));
    assert!((1..1000).contains(&packed_bytes));
    Unpacker::default().unpack(&out[..packed_bytes], &mut back).unwrap();
    assert_eq!(back, text);
    assert!(Unpacker::default().unpack(&out[..packed_bytes], &mut back[1..]).is_err());

    blake3::Hasher::new().finalize_xof().fill(&mut back);
    assert_eq!(packer.pack(&back, &mut out), 0);
}

#[test]
fn paths_sort_as_a_walk_meets_them_and_print_on_one_line() {
    let paths = ["", "a", "a/b", "a/b/c", "a/b!", "a!", "a.b", "b"].map(|p| EntryPath(p.into()));
    assert!(paths.is_sorted_by(|a, b| a < b));
    assert_eq!(EntryPath(b"\xc3\xa9\n\xff\x1b\\".into()).to_string(), r"é\n\xff\u{1b}\\");
    for bad in ["/a", "a/", "a//b", "..", "a/../b", "./a", "a\0"] {
        assert!(!EntryPath(bad.into()).is_plain(), "{bad}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn a_block_round_trips_and_notices_a_flipped_bit(
        payload in prop::collection::vec(any::<u8>(), 1..300), position: u64, index: u32, flip: usize,
    ) {
        let carries = Carries::Fragment { stripe: StripeId([4; 16]), member: 3 };
        let trailer = Trailer { label: LabelId([5; 16]), carries, position, index, total_bytes: 9 };
        let mut record = [&payload[..], &[0xEE; 128]].concat();
        let length = trailer.finish(&mut record, payload.len());
        record.truncate(length);
        prop_assert!(record.starts_with(&payload) && length.is_multiple_of(64));
        prop_assert_eq!(Trailer::parse(&record, crc32c(&record)), Ok(trailer));
        record[flip / 8 % length] ^= 1 << (flip % 8);
        prop_assert!(Trailer::parse(&record, crc32c(&record)).is_err());
    }

    #[test]
    fn a_digest_is_blake3_however_the_bytes_arrive(lengths in prop::collection::vec(0..40_000usize, 0..6)) {
        let pieces: Vec<_> = lengths.iter().map(|&length| vec![length as u8; length]).collect();
        let mut digester = entail_codec::Digester::default();
        pieces.iter().for_each(|piece| digester.update(piece));
        prop_assert_eq!(blake3::hash(&pieces.concat()), digester.finish());
    }

    #[test]
    fn splitting_chunks_loses_none(
        object_bytes in 1..500_000u32, packed in prop::collection::vec(0..3u16, 8), at in 0..600_000u64,
    ) {
        let whole = Chunks::whole(object_bytes, &packed[..object_bytes.div_ceil(65536) as usize]);
        let mut back = whole.clone();
        let front = back.take_within(at);
        prop_assert!(front.iter().chain(back.iter()).eq(whole.iter()));
        prop_assert!(front.sealed_bytes() <= at);
        prop_assert_eq!(front.sealed_bytes() + back.sealed_bytes(), whole.sealed_bytes());
        prop_assert_eq!(front.plain_bytes() + back.plain_bytes(), u64::from(object_bytes));
    }

    #[test]
    fn arbitrary_bytes_are_refused_without_a_panic(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
        prop_assert!(Label::from_record(&bytes, SOUND_RECORD_CRC).is_err());
        prop_assert!(KeyTree::from_bytes(&bytes).is_err());
        if let Ok(entry) = decode::<SealedEntry>(&bytes) {
            prop_assert!(entry.open(&Secret([0; 32])).is_err());
        }
        let _ = (decode::<Index>(&bytes), decode::<Root>(&bytes), decode::<Entry>(&bytes));
    }
}
