//! What a released model's own files say about it. Nothing here guesses: what no file states is `None`.

mod descriptors;
pub mod gguf;
pub mod safetensors;

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader},
};

pub(crate) use descriptors::Descriptors;
use entail_api::{Result, failed};
use entail_codec::entry::EntryPath;
use itertools::Itertools;

use crate::{payload::Payload, store::Item};

/// Endings that only weight files have, and their formats.
const FORMATS: [(&str, &str); 12] = [
    ("safetensors", "safetensors"),
    ("gguf", "gguf"),
    ("pt", "pytorch"),
    ("pth", "pytorch"),
    ("ckpt", "checkpoint"),
    ("h5", "hdf5"),
    ("keras", "keras"),
    ("msgpack", "msgpack"),
    ("onnx", "onnx"),
    ("ot", "libtorch"),
    ("tflite", "tflite"),
    ("npz", "npz"),
];
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
/// A type with less than one element in this many is a norm's or an index's, and not the weights'.
const MINOR_SHARE: u128 = 100;

/// What a weight file starts with.
#[derive(Debug, Default)]
pub struct Header {
    pub tensors: u64,
    /// By type.
    pub elements: BTreeMap<String, u64>,
    /// Of a GGUF file. An array is given by its length.
    pub metadata: BTreeMap<String, serde_json::Value>,
}

impl Header {
    fn add(&mut self, kind: &str, shape: &[u64]) -> io::Result<()> {
        let sum = self.elements.entry(kind.to_owned()).or_default();
        let elements = shape.iter().try_fold(1, |all: u64, &length| all.checked_mul(length));
        let total = elements.and_then(|elements| elements.checked_add(*sum));
        *sum = total.ok_or_else(|| malformed("a tensor is impossibly large"))?;
        self.tensors += 1;
        Ok(())
    }
}

fn malformed(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

pub(crate) struct WeightFile {
    pub path: EntryPath,
    pub bytes: u64,
    pub format: &'static str,
    /// Its path without the shard's number, which the shards of one copy of the model share.
    set: String,
    /// Its number, and how many there are.
    pub shard: (u32, u32),
    pub header: Option<Header>,
}

pub(crate) struct Model {
    pub weights: Vec<WeightFile>,
    pub architecture: Descriptors,
    pub tokenizer: Descriptors,
    license: Option<EntryPath>,
    card: Option<EntryPath>,
}

fn name(file: &Item) -> String {
    String::from_utf8_lossy(file.path.split().1).to_lowercase()
}

/// The nearest to the top.
fn find<'a>(payload: &'a Payload<'_>, is_named: impl Fn(&str) -> bool) -> Option<&'a Item> {
    let depth = |file: &&Item| file.path.0.iter().filter(|&&byte| byte == b'/').count();
    payload.files().filter(|file| is_named(&name(file))).min_by_key(depth)
}

/// Takes `-00001-of-00003` out of a path.
fn split_shard(path: &str) -> Option<(String, (u32, u32))> {
    let (before, after) = path.rsplit_once("-of-")?;
    let ((stem, index), (count, ending)) = (before.rsplit_once('-')?, after.split_once('.')?);
    Some((format!("{stem}.{ending}"), (index.parse().ok()?, count.parse().ok()?)))
}

impl WeightFile {
    fn read(payload: &Payload<'_>, file: &Item) -> io::Result<Option<Self>> {
        let name = name(file);
        let format = match name.rsplit_once('.') {
            Some((stem, "bin")) if stem.contains("pytorch_model") => Some("pytorch"),
            Some((_, ending)) => FORMATS.iter().find(|(own, _)| *own == ending).map(|(_, it)| *it),
            None => None,
        };
        let Some(format) = format else { return Ok(None) };
        let mut reader = BufReader::new(payload.open(&mut payload.tree(), file)?);
        let header = match format {
            _ if reader.fill_buf()?.starts_with(LFS_POINTER) => {
                return Err(malformed(
                    "it is a Git LFS pointer, not the weights; run 'git lfs pull'",
                ));
            }
            "safetensors" => Some(safetensors::read(reader, file.bytes)?),
            "gguf" => Some(gguf::read(reader, file.bytes)?),
            _ => None,
        };
        let path = String::from_utf8_lossy(&file.path.0);
        let (set, shard) = split_shard(&path).unwrap_or((path.into(), (1, 1)));
        Ok(Some(Self { path: file.path.clone(), bytes: file.bytes, format, set, shard, header }))
    }
}

impl Model {
    pub fn survey(payload: &Payload<'_>) -> Result<Self> {
        let read = |file: &Item| {
            WeightFile::read(payload, file).map_err(|e| failed(format!("{}: {e}", file.path)))
        };
        let weights: Vec<_> = payload.files().map(read).flatten_ok().try_collect()?;
        let sets = weights.iter().counts_by(|file| &file.set);
        // Some releases count their shards from 0, and so have one more than their names say.
        if let Some(file) = weights.iter().find(|file| sets[&file.set] < file.shard.1 as usize) {
            let (path, found, due) = (&file.path, sets[&file.set], file.shard.1);
            return Err(failed(format!(
                "{path} is one of {due} shards, but only {found} are there"
            )));
        }
        let is_license =
            |name: &str| ["license", "licence", "copying"].iter().any(|it| name.starts_with(it));
        let is_card = |name: &str| ["readme.md", "model_card.md", "modelcard.md"].contains(&name);
        Ok(Self {
            architecture: descriptors::architecture(payload, &weights)?,
            tokenizer: descriptors::tokenizer(payload, &weights)?,
            license: find(payload, is_license).map(|file| file.path.clone()),
            card: find(payload, is_card).map(|file| file.path.clone()),
            weights,
        })
    }

    /// The ledger's components that a payload can show, and where each is.
    pub fn components(&self) -> [(&'static str, Option<EntryPath>); 5] {
        let weights = match &self.weights[..] {
            [] => None,
            [only] => Some(only.path.clone()),
            _ => Some(EntryPath::default()),
        };
        [
            ("weights", weights),
            ("architecture_config", self.architecture.files.first().cloned()),
            ("tokenizer", self.tokenizer.files.first().cloned()),
            ("original_license", self.license.clone()),
            ("model_card", self.card.clone()),
        ]
    }

    /// For each set of shards: all its elements, and its main types, the commonest first.
    fn sets(&self) -> Result<Vec<(u128, Vec<&str>)>, &'static str> {
        let mut sets = BTreeMap::<_, BTreeMap<&str, u128>>::new();
        for file in &self.weights {
            for (kind, &elements) in file.header.iter().flat_map(|header| &header.elements) {
                *sets.entry(&file.set).or_default().entry(kind).or_default() +=
                    u128::from(elements);
            }
        }
        let summarise = |types: BTreeMap<_, u128>| {
            let all = types.values().sum();
            let main = types.into_iter().filter(|(_, elements)| elements * MINOR_SHARE >= all);
            (all, Vec::from_iter(main.sorted_by_key(|(_, it)| all - it).map(|(kind, _)| kind)))
        };
        let sets = Vec::from_iter(sets.into_values().map(summarise));
        let is_packed = |kind: &&str| ["U8", "U16", "U32", "I16", "I32"].contains(kind);
        if sets.is_empty() {
            Err("there is no safetensors or GGUF header to read it from")
        } else if sets.iter().any(|(_, kinds)| kinds.iter().any(is_packed)) {
            Err("the weights are integers, each of which may pack several")
        } else {
            Ok(sets)
        }
    }

    pub fn parameter_count(&self) -> Result<u128, &'static str> {
        let counts = self.sets()?.into_iter().map(|(elements, _)| elements);
        counts.unique().exactly_one().map_err(|_| "the weight files are of models of several sizes")
    }

    pub fn precision(&self) -> Result<String, &'static str> {
        Ok(self.sets()?.iter().map(|(_, kinds)| kinds.join("+")).unique().join(", "))
    }
}
