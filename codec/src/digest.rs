//! The digest of a fragment, taken a block at a time.

/// BLAKE3 of a fragment's payload.
pub type Digest = [u8; 32];

/// BLAKE3 fills its widest vectors only from input that starts on a multiple of this, and a block's
/// payload is 64 bytes short of one.
const STRIDE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Digester {
    hasher: blake3::Hasher,
    carried: Vec<u8>,
}

impl Digester {
    pub fn update(&mut self, mut bytes: &[u8]) {
        if !self.carried.is_empty() {
            let head;
            (head, bytes) = bytes.split_at(bytes.len().min(STRIDE_BYTES - self.carried.len()));
            self.carried.extend_from_slice(head);
            if self.carried.len() < STRIDE_BYTES {
                return;
            }
            self.hasher.update(&self.carried);
            self.carried.clear();
        }
        let (strides, rest) = bytes.as_chunks::<STRIDE_BYTES>();
        self.hasher.update(strides.as_flattened());
        self.carried.extend_from_slice(rest);
    }

    pub fn finish(mut self) -> Digest {
        self.hasher.update(&self.carried).finalize().into()
    }
}
