//! Follows an OCI image layout from its index to its layers, and checks each blob's digest on the way.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use rustix::fs::OFlags;
use serde::{Deserialize, de::DeserializeOwned};
use sha2::{Digest, Sha256, Sha512};

use super::{
    ImageConfig,
    layer::{Root, open_within},
};
use crate::error::{At, Error};

const JSON_BYTES_MAX: u64 = 4 << 20;
const NESTING_MAX: usize = 4;
const LAYERS_MAX: usize = 256;

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
    os: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "neither an index nor a manifest")]
enum Document {
    Index { manifests: Vec<Descriptor> },
    Manifest { config: Descriptor, layers: Vec<Descriptor> },
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Execution>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Execution {
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

/// As Go names it.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

impl Platform {
    fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == architecture()
    }
}

struct Layout(File);

fn fault(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::Image(format!("{name:.140}: {cause}"))
}

fn digest<D: Digest>(file: &File) -> io::Result<String> {
    let (mut reader, mut hasher) = (BufReader::with_capacity(1 << 18, file), D::new());
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    reader.rewind()?;
    Ok(hex::encode(hasher.finalize()))
}

fn json<T: DeserializeOwned>(name: &str, file: File) -> Result<T, Error> {
    if file.metadata().at("read", name)?.len() > JSON_BYTES_MAX {
        return Err(fault(name, "it is longer than 4 MiB"));
    }
    serde_json::from_reader(BufReader::new(file.take(JSON_BYTES_MAX)))
        .map_err(|cause| fault(name, cause))
}

impl Layout {
    fn file(&self, name: &str) -> Result<File, Error> {
        let opened = open_within(&self.0, Path::new(name), OFlags::RDONLY | OFlags::NONBLOCK);
        let file = opened.map(File::from).ok();
        file.filter(|file| file.metadata().is_ok_and(|found| found.is_file()))
            .ok_or_else(|| fault(name, "an OCI layout needs this file"))
    }

    fn blob(&self, descriptor: &Descriptor) -> Result<File, Error> {
        let name = &descriptor.digest;
        let (algorithm, expected) = name.split_once(':').unwrap_or_default();
        let digest = match algorithm {
            "sha256" => digest::<Sha256>,
            "sha512" => digest::<Sha512>,
            _ => return Err(fault(name, "a digest must be SHA-256 or SHA-512")),
        };
        let file = self.file(&format!("blobs/{algorithm}/{expected}"))?;
        let sized = file.metadata().at("read", name)?.len() == descriptor.size;
        if !sized || digest(&file).at("read", name)? != expected {
            return Err(fault(name, "the blob does not match its digest and size"));
        }
        Ok(file)
    }

    fn document<T: DeserializeOwned>(&self, descriptor: &Descriptor) -> Result<T, Error> {
        json(&descriptor.digest, self.blob(descriptor)?)
    }

    /// The configuration and the layers of the one image for this machine.
    fn manifest(&self) -> Result<(Descriptor, Vec<Descriptor>), Error> {
        let mut document = json("index.json", self.file("index.json")?)?;
        for _ in 0..=NESTING_MAX {
            let manifests = match document {
                Document::Manifest { config, layers } => return Ok((config, layers)),
                Document::Index { manifests } => manifests,
            };
            // One image is listed once for each of its tags.
            let ours: BTreeMap<_, _> = manifests
                .iter()
                .filter(|listed| listed.platform.as_ref().is_none_or(Platform::is_ours))
                .map(|listed| (&listed.digest, listed))
                .collect();
            let (1, Some(only)) = (ours.len(), ours.values().next()) else {
                let (count, architecture) = (ours.len(), architecture());
                return Err(Error::Image(format!(
                    "it holds {count} images for linux/{architecture}; save exactly one"
                )));
            };
            document = self.document(only)?;
        }
        Err(Error::Image(format!("its indexes are nested more than {NESTING_MAX} deep")))
    }
}

pub fn unpack(folder: &Path, root: &mut Root) -> Result<ImageConfig, Error> {
    let layout = Layout(File::open(folder).at("open", folder)?);
    layout.file("oci-layout")?;
    let (config, layers) = layout.manifest()?;
    let Configuration { platform, config } = layout.document(&config)?;
    if !platform.is_ours() {
        let (theirs, ours) = (format!("{}/{}", platform.os, platform.architecture), architecture());
        return Err(Error::Image(format!("it is for {theirs}, and this machine is linux/{ours}")));
    }
    if layers.len() > LAYERS_MAX {
        return Err(Error::Image(format!("it has more than {LAYERS_MAX} layers")));
    }
    layers.iter().try_for_each(|layer| root.apply(layout.blob(layer)?))?;
    let config = config.unwrap_or_default();
    let env = config.env.iter().flatten().filter_map(|pair| pair.split_once('='));
    Ok(ImageConfig {
        env: env.map(|(name, value)| (name.into(), value.into())).collect(),
        entrypoint: config.entrypoint.unwrap_or_default(),
        cmd: config.cmd.unwrap_or_default(),
        working_dir: config.working_dir.filter(|folder| !folder.is_empty()),
    })
}
