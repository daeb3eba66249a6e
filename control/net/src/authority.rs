//! The archive's certificate authority, and the files of a home's `tls` folder.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};

use crate::{Error, Peer, Role, Trust, identity::read};

/// An archive outlives its machines, and an expiry that nobody remembers would lock its owners out.
const LIFE: Duration = Duration::from_hours(100 * 365 * 24);

/// Makes whatever is missing of an authority and of certificates for a planner and a node, both called
/// `name`. A folder that has `ca.pem` but not its key belongs to an enrolled machine, and is left
/// alone. Several processes may call this at once.
pub fn provide(folder: &Path, name: &str) -> Result<(), Error> {
    let peers = [Peer::new(Role::Planner, name)?, Peer::new(Role::Node, name)?];
    let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder));
    let _lock =
        lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(Error::about(folder.display()))?;
    if !folder.join("ca.pem").exists() {
        let key = new_key()?;
        let certificate = authority_params().self_signed(&key).map_err(Error::about("ca.pem"))?;
        Issued { certificate: certificate.pem(), key: key.serialize_pem() }.store(folder, "ca")?;
    }
    if !folder.join("ca.key").exists() {
        return Ok(());
    }
    let authority = Authority::load(folder)?;
    let mut missing = peers.iter().filter(|p| !folder.join(format!("{}.pem", p.role)).exists());
    let hosts = ["localhost", "127.0.0.1", "::1"].map(String::from);
    missing.try_for_each(|p| authority.issue(p, &hosts)?.store(folder, &p.role.to_string()))
}

pub struct Authority {
    trust: Trust,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("ca.key");
        let key = KeyPair::from_pem(&read(&path)?).map_err(Error::about(path.display()))?;
        Ok(Self { trust: Trust::load(folder)?, issuer: Issuer::new(authority_params(), key) })
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// A new key and its certificate. `hosts` are names or addresses, for browsers and curl to check.
    pub fn issue(&self, peer: &Peer, hosts: &[String]) -> Result<Issued, Error> {
        let request = KeyRequest::new()?;
        let certificate = self.sign(peer, hosts, &request.public_key())?;
        Ok(request.granted(certificate))
    }

    /// A certificate in PEM for a [`KeyRequest::public_key`], whose secret half stays with its holder.
    pub fn sign(&self, peer: &Peer, hosts: &[String], public_key: &str) -> Result<String, Error> {
        let point = hex::decode(public_key).ok().filter(|p| p.len() == 65 && p[0] == 4);
        let point = point.ok_or_else(|| Error("not a P-256 public key in hexadecimal".into()))?;
        // A wildcard or a name of ours among them would grant another role.
        let reserved = |host: &&String| {
            host.contains('*') || host.to_lowercase().trim_end_matches('.').ends_with(".entail")
        };
        if let Some(host) = hosts.iter().find(reserved) {
            return Err(Error(format!("{host} cannot be a host name in a certificate")));
        }
        let names = [&[peer.dns_name(), peer.role.dns_name()], hosts].concat();
        let mut params = params(&peer.dns_name(), names)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&Point(point), &self.issuer);
        Ok(certificate.map_err(Error::about("cannot sign a certificate"))?.pem())
    }
}

/// A key that is waiting for its certificate.
pub struct KeyRequest(KeyPair);

impl KeyRequest {
    pub fn new() -> Result<Self, Error> {
        new_key().map(Self)
    }

    pub fn public_key(&self) -> String {
        hex::encode(self.0.public_key_raw())
    }

    pub fn granted(self, certificate: String) -> Issued {
        Issued { certificate, key: self.0.serialize_pem() }
    }
}

/// Both in PEM.
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

impl Issued {
    /// Writes `<stem>.key` and then `<stem>.pem`, each whole or not at all, and for its owner only.
    pub fn store(&self, folder: &Path, stem: &str) -> Result<(), Error> {
        for (extension, text) in [("key", &self.key), ("pem", &self.certificate)] {
            let path = folder.join(format!("{stem}.{extension}"));
            let write = || {
                let mut file = tempfile::NamedTempFile::new_in(folder)?;
                file.write_all(text.as_bytes())?;
                file.as_file().sync_all()?;
                file.persist(&path)?;
                File::open(folder)?.sync_all()
            };
            write().map_err(Error::about(path.display()))?;
        }
        Ok(())
    }
}

struct Point(Vec<u8>);

impl PublicKeyData for Point {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(Error::about("cannot draw a key"))
}

fn params(common_name: &str, names: Vec<String>) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names).map_err(Error::about("not a host name"))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_after = (SystemTime::now() + LIFE).into();
    Ok(params)
}

fn authority_params() -> CertificateParams {
    let mut params = params("Entail authority", Vec::new()).expect("there are no names");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}
