//! Who holds a certificate, and the TLS configurations made from one.

use std::{fmt, fs, path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Planner,
    Node,
    /// Reads metrics and health, and can change nothing.
    Monitor,
}

impl Role {
    const ALL: [Self; 3] = [Self::Planner, Self::Node, Self::Monitor];

    /// In the certificate of everyone who has the role.
    pub fn dns_name(self) -> String {
        format!("{self}.entail")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Planner => "planner",
            Self::Node => "node",
            Self::Monitor => "monitor",
        })
    }
}

/// The holder of a certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub role: Role,
    pub name: String,
}

impl Peer {
    pub fn new(role: Role, name: &str) -> Result<Self, Error> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let hyphen_outside = name.starts_with('-') || name.ends_with('-');
        if !(1..=63).contains(&name.len()) || !name.chars().all(allowed) || hyphen_outside {
            return Err(Error(format!(
                "{name:?} cannot name a {role}: use 1 to 63 lower-case letters, digits and inner hyphens"
            )));
        }
        Ok(Self { role, name: name.to_owned() })
    }

    pub fn dns_name(&self) -> String {
        format!("{}.{}", self.name, self.role.dns_name())
    }

    /// The certificate must have been verified.
    pub(crate) fn of(certificate: &CertificateDer) -> Option<Self> {
        let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
        let (name, rest) = certificate.valid_dns_names().next()?.split_once('.')?;
        let role = Role::ALL.into_iter().find(|role| role.dns_name() == rest)?;
        Some(Self { role, name: name.to_owned() })
    }
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring is the cipher library that chunks already depend on")]
    let mut provider = rustls::crypto::ring::default_provider();
    // It has ten rounds to the fourteen of the default, and every byte streamed pays for them.
    let cheapest = rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != cheapest);
    Arc::new(provider)
}

pub(crate) fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(Error::about(path.display()))
}

/// The certificate of an archive's authority.
#[derive(Clone)]
pub struct Trust {
    pem: String,
    pub(crate) certificate: CertificateDer<'static>,
    roots: Arc<RootCertStore>,
}

impl Trust {
    /// From `ca.pem` in a home's `tls` folder.
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("ca.pem");
        Self::from_pem(&read(&path)?).map_err(Error::about(path.display()))
    }

    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        let what = "not an authority's certificate";
        let certificate =
            CertificateDer::from_pem_slice(pem.as_bytes()).map_err(Error::about(what))?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).map_err(Error::about(what))?;
        Ok(Self { pem: pem.to_owned(), certificate, roots: Arc::new(roots) })
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// For a caller that has no certificate of its own.
    pub fn client_config(&self) -> Arc<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has TLS 1.3");
        Arc::new(builder.with_root_certificates(self.roots.clone()).with_no_client_auth())
    }

    pub(crate) fn verifier(&self, required: bool) -> Arc<dyn ClientCertVerifier> {
        let builder = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider());
        let builder = if required { builder } else { builder.allow_unauthenticated() };
        builder.build().expect("there is a root")
    }
}

/// A certificate with its key, and the authority that issued it.
#[derive(Clone)]
pub struct Identity {
    trust: Trust,
    peer: Peer,
    pub(crate) key_pem: String,
    pub(crate) certified: Arc<CertifiedKey>,
}

impl Identity {
    /// From `ca.pem`, `<role>.pem` and `<role>.key` in a home's `tls` folder.
    pub fn load(folder: &Path, role: Role) -> Result<Self, Error> {
        let path = folder.join(format!("{role}.pem"));
        let (certificate, key) = (read(&path)?, read(&path.with_extension("key"))?);
        let identity = Self::from_pem(Trust::load(folder)?, &certificate, &key)
            .map_err(Error::about(path.display()))?;
        match identity.peer.role {
            found if found == role => Ok(identity),
            found => Err(Error(format!("{}: it is a {found}'s certificate", path.display()))),
        }
    }

    pub fn from_pem(trust: Trust, certificate: &str, key_pem: &str) -> Result<Self, Error> {
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes())
            .map_err(Error::about("not a certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
            .map_err(Error::about("its key cannot be read"))?;
        (trust.verifier(true))
            .verify_client_cert(&certificate, &[], rustls::pki_types::UnixTime::now())
            .map_err(Error::about("the authority in ca.pem does not vouch for it"))?;
        let peer = Peer::of(&certificate).ok_or_else(|| Error("it names no role".into()))?;
        let certified = CertifiedKey::from_der(vec![certificate], key, &provider())
            .map_err(Error::about("its key does not fit"))?;
        Ok(Self { trust, peer, key_pem: key_pem.to_owned(), certified: Arc::new(certified) })
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// A client's certificate is checked if it shows one, and may be `required`.
    pub fn server_config(&self, required: bool) -> Arc<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has TLS 1.3");
        let own = rustls::sign::SingleCertAndKey::from(self.certified.clone());
        let builder = builder.with_client_cert_verifier(self.trust.verifier(required));
        let mut config = builder.with_cert_resolver(Arc::new(own));
        (config.send_tls13_tickets, config.ignore_client_order) = (0, true);
        Arc::new(config)
    }
}
