//! A token or an invitation as text: `entail_SECRET.AUTHORITY`. The second part is the certificate
//! that the planner's own must chain to, so that the secret is shown to nobody else. A Purpose's
//! token has `agent_` and a Biscuit for its secret.

use std::{fmt, fs::File, io::Read, path::Path, str::FromStr, sync::Arc};

use entail_api::{Error, Result, failed, token};
use entail_codec::order::Hash;
use entail_net::Trust;

const PREFIX: &str = "entail_";
const FILE_BYTES: u64 = 64 << 10;
const PEM_LINE: usize = 64;

#[derive(Clone)]
pub struct Credential {
    /// As it is sent.
    text: Arc<str>,
    pub trust: Option<Trust>,
}

impl Credential {
    pub fn draw(trust: Trust) -> Self {
        Self {
            text: format!("{PREFIX}{}", hex::encode(rand::random::<[u8; 32]>())).into(),
            trust: Some(trust),
        }
    }

    /// What the catalogue knows it by. The secret is random, so a quick hash is enough.
    pub fn hash(&self) -> Hash {
        let secret: Result<[u8; 32], _> = hex::FromHex::from_hex(&self.text[PREFIX.len()..]);
        secret.map_or_else(|_| Hash::of(&&*self.text), |secret| Hash::of(&("entail token", secret)))
    }

    /// If it is a Purpose's.
    pub fn agent(&self) -> Option<Arc<str>> {
        self.text.starts_with(token::PREFIX).then(|| self.text.clone())
    }

    /// The value of an `Authorization` header.
    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.text)
    }

    pub fn from_bearer(header: &str) -> Option<Self> {
        let (_, text) =
            header.split_once(' ').filter(|(by, _)| by.eq_ignore_ascii_case("bearer"))?;
        text.split('.').next()?.parse().ok()
    }

    pub fn load(path: &Path) -> Result<Self> {
        let named = |error: &dyn fmt::Display| failed(format!("{}: {error}", path.display()));
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(FILE_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| named(&error))?;
        String::from_utf8_lossy(&bytes).parse().map_err(|error| named(&error))
    }
}

/// It may have been wrapped, quoted, or saved in any encoding. A `#` starts a comment.
impl FromStr for Credential {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let written = text.split(['\n', '\r']).flat_map(|line| line.split('#').next());
        let counts = |c: &char| c.is_ascii_graphic() && !"\"'".contains(*c);
        let text = String::from_iter(written.flat_map(str::chars).filter(counts));
        let malformed = |problem: &str| failed(format!("it is not a whole token: {problem}"));
        let rest = text.strip_prefix(PREFIX).ok_or_else(|| malformed("one starts with entail_"))?;
        let (secret, authority) = rest.split_once('.').unwrap_or((rest, ""));
        if !text.starts_with(token::PREFIX) && <[u8; 32] as hex::FromHex>::from_hex(secret).is_err()
        {
            return Err(malformed("64 hexadecimal digits must follow entail_"));
        }
        let lines = authority.as_bytes().chunks(PEM_LINE).map(String::from_utf8_lossy);
        let body = Vec::from_iter(lines).join("\n");
        let pem = format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
        let trust = (!authority.is_empty()).then(|| Trust::from_pem(&pem)).transpose();
        Ok(Self {
            text: format!("{PREFIX}{secret}").into(),
            trust: trust.map_err(|_| malformed("what follows its dot is damaged"))?,
        })
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        let Some(trust) = &self.trust else { return Ok(()) };
        let lines = trust.pem().lines().filter(|line| !line.starts_with('-'));
        write!(f, ".{}", String::from_iter(lines))
    }
}
