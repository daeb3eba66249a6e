//! Stands in for a client certificate over plain HTTP: a header that holds the certificate, the time,
//! and a signature of the time, method and path.

use rustls::{
    SignatureScheme,
    pki_types::{CertificateDer, UnixTime},
};

use crate::{Identity, Peer, Trust, identity::provider};

pub(crate) const HEADER: &str = "entail-proof";
const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP256_SHA256;
/// Both ends are on one machine, and share its clock.
const FRESH_SECONDS: u64 = 30;

fn message(seconds: u64, method: &str, path: &str) -> Vec<u8> {
    format!("entail proof\n{seconds}\n{method}\n{path}").into_bytes()
}

pub(crate) fn make(identity: &Identity, method: &str, path: &str) -> Option<String> {
    let (own, seconds) = (&identity.certified, UnixTime::now().as_secs());
    let signature = own.key.choose_scheme(&[SCHEME])?.sign(&message(seconds, method, path)).ok()?;
    Some(format!("{}.{seconds}.{}", hex::encode(own.cert.first()?), hex::encode(signature)))
}

pub(crate) fn check(trust: &Trust, proof: &str, method: &str, path: &str) -> Option<Peer> {
    let mut parts = proof.split('.');
    let certificate = CertificateDer::from(hex::decode(parts.next()?).ok()?);
    let seconds: u64 = parts.next()?.parse().ok()?;
    let signature = hex::decode(parts.next()?).ok()?;
    let now = UnixTime::now();
    (now.as_secs().abs_diff(seconds) <= FRESH_SECONDS).then_some(())?;
    trust.verifier(true).verify_client_cert(&certificate, &[], now).ok()?;
    let algorithms = provider().signature_verification_algorithms.mapping;
    let algorithm = *algorithms.iter().find(|(scheme, _)| *scheme == SCHEME)?.1.first()?;
    let holder = webpki::EndEntityCert::try_from(&certificate).ok()?;
    holder.verify_signature(algorithm, &message(seconds, method, path), &signature).ok()?;
    Peer::of(&certificate)
}
