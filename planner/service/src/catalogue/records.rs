//! Records: all that is said of a collection outside its versions. Of two with one name, the later
//! stands, in the catalogue as on tape.

use entail_api::{Result, failed};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Db, args};

const NOWHERE: i64 = 0;
const ELSEWHERE: i64 = 1;
const AT_HOME: i64 = 2;

pub trait Kind: Serialize + DeserializeOwned {
    const KIND: &'static str;
    /// Whether it goes with the collection's next commit.
    const RIDES: bool = true;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub collection: String,
    pub kind: String,
    pub name: String,
    /// Unix nanoseconds.
    pub time: i64,
    /// Null if it has been removed.
    pub body: Value,
}

impl Record {
    pub fn new<T: Kind>(collection: &str, name: &str, body: Option<&T>) -> Result<Self> {
        Ok(Self {
            collection: collection.to_owned(),
            kind: T::KIND.to_owned(),
            name: name.to_owned(),
            time: jiff::Timestamp::now().as_nanosecond() as i64,
            body: serde_json::to_value(body).map_err(failed)?,
        })
    }

    pub fn read<T: Kind>(&self) -> Result<Option<T>> {
        let ours = (self.kind == T::KIND).then(|| Option::deserialize(&self.body)).transpose();
        ours.map(Option::flatten).map_err(damaged)
    }
}

fn damaged(error: serde_json::Error) -> entail_api::Error {
    failed(format!("a record in the catalogue is damaged: {error}"))
}

fn bodies<T: Kind>(rows: Vec<(String, String)>) -> Result<Vec<(String, T)>> {
    let body = |(key, body): (String, String)| {
        serde_json::from_str::<Option<T>>(&body).map(|body| Some((key, body?))).transpose()
    };
    rows.into_iter().filter_map(body).collect::<Result<_, _>>().map_err(damaged)
}

impl Db<'_> {
    pub fn record<T: Kind>(&mut self, collection: &str, name: &str) -> Result<Option<T>> {
        let sql =
            "SELECT name, body FROM records WHERE collection = $1 AND kind = $2 AND name = $3";
        Ok(bodies(self.all(sql, args![collection, T::KIND, name])?)?.pop().map(|(_, body)| body))
    }

    /// By name, oldest first.
    pub fn records<T: Kind>(&mut self, collection: &str) -> Result<Vec<(String, T)>> {
        let sql =
            "SELECT name, body FROM records WHERE collection = $1 AND kind = $2 ORDER BY time";
        bodies(self.all(sql, args![collection, T::KIND])?)
    }

    /// By collection, oldest first. With `name`, only those that have it.
    pub fn records_everywhere<T: Kind>(&mut self, name: Option<&str>) -> Result<Vec<(String, T)>> {
        bodies(match name {
            Some(name) => self.all(
                "SELECT collection, body FROM records WHERE kind = $1 AND name = $2 ORDER BY time",
                args![T::KIND, name],
            )?,
            None => self.all(
                "SELECT collection, body FROM records WHERE kind = $1 ORDER BY time",
                args![T::KIND],
            )?,
        })
    }

    /// Each with its collection and its name.
    pub fn named_records<T: Kind>(&mut self) -> Result<Vec<(String, String, T)>> {
        let sql = "SELECT collection, name, body FROM records WHERE kind = $1 AND body <> 'null'";
        let read = |(collection, name, body): (_, _, String)| {
            Ok((collection, name, serde_json::from_str(&body).map_err(damaged)?))
        };
        self.all(sql, args![T::KIND])?.into_iter().map(read).collect()
    }

    /// Sets a record or, with `None`, removes it.
    pub fn put<T: Kind>(&mut self, collection: &str, name: &str, body: Option<&T>) -> Result<()> {
        let sql = "SELECT time FROM records WHERE collection = $1 AND kind = $2 AND name = $3";
        let old: Option<(i64,)> = self.all(sql, args![collection, T::KIND, name])?.pop();
        let mut record = Record::new(collection, name, body)?;
        record.time = old.map_or(record.time, |(old,)| record.time.max(old + 1));
        self.take_record(&record, !T::RIDES).map(drop)
    }

    /// Returns whether it is newer than the one that the catalogue had.
    pub fn take_record(&mut self, record: &Record, on_tape: bool) -> Result<bool> {
        let Record { collection, kind, name, time, body } = record;
        let taped = if on_tape { AT_HOME } else { NOWHERE };
        let changed = self.run(
            "INSERT INTO records (collection, kind, name, time, body, taped) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (collection, kind, name) DO UPDATE SET time = $4, body = $5, taped = $6
             WHERE records.time < $4",
            args![collection.as_str(), kind.as_str(), name.as_str(), *time, body.to_string(), taped],
        )?;
        Ok(changed > 0)
    }

    /// Those that a collection's next pass is to take: its own, and any of the `urgent` kind that are
    /// on no tape.
    pub fn records_waiting(&mut self, collection: &str, urgent: &str) -> Result<Vec<Record>> {
        let rows: Vec<(String, String, String, i64, String)> = self.all(
            "SELECT collection, kind, name, time, body FROM records
             WHERE taped < 2 AND (collection = $1 OR kind = $2 AND taped = 0)",
            args![collection, urgent],
        )?;
        let record = |(collection, kind, name, time, body): (_, _, _, _, String)| {
            Ok(Record { collection, kind, name, time, body: body.parse().map_err(damaged)? })
        };
        rows.into_iter().map(record).collect()
    }

    pub fn note_taped(&mut self, records: &[Record], with: &str) -> Result<()> {
        records.iter().try_for_each(|Record { collection, kind, name, time, .. }| {
            let taped = if collection == with { AT_HOME } else { ELSEWHERE };
            self.run(
                "UPDATE records SET taped = $5
                 WHERE collection = $1 AND kind = $2 AND name = $3 AND time = $4 AND taped < $5",
                args![collection.as_str(), kind.as_str(), name.as_str(), *time, taped],
            )
            .map(drop)
        })
    }

    /// The collection and name of each that waits for a pass, and whether it is on no tape at all.
    pub fn untaped(&mut self) -> Result<Vec<(String, String, bool)>> {
        let rows: Vec<(String, String, i64)> =
            self.all("SELECT collection, name, taped FROM records WHERE taped < 2", args![])?;
        Ok(rows.into_iter().map(|(of, name, taped)| (of, name, taped == NOWHERE)).collect())
    }
}
