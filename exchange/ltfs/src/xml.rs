//! The little of XML that labels and indexes use, and how names and times are written in them.

use std::{borrow::Cow, fmt::Display, str::FromStr};

use entail_api::{Error, Result, failed};
use entail_codec::{Time, entry::Escaped};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use quick_xml::{
    Reader,
    escape::{escape, resolve_xml_entity},
    events::{BytesStart, Event},
};

pub const PROLOGUE: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

/// A place in a document. Each element that [`Self::child`] gives must be read to its end.
pub struct Cursor<'a>(Reader<&'a [u8]>);

pub struct Element<'a>(BytesStart<'a>);

impl Element<'_> {
    pub fn name(&self) -> &str {
        self.0.name().into_inner()
    }

    fn attribute(&self, name: &str) -> Option<String> {
        Some(self.0.try_get_attribute(name).ok()??.value.trim().to_owned())
    }
}

impl<'a> Cursor<'a> {
    /// Inside the top element, which must have this name. Also returns the format's version.
    pub fn open(document: &'a [u8], top: &str) -> Result<(Self, String)> {
        let mut cursor = Self(Reader::from_reader(document));
        cursor.0.config_mut().expand_empty_elements = true;
        let element = cursor.child()?.filter(|element| element.name() == top);
        let version =
            element.ok_or_else(|| failed(format!("it is not an {top}")))?.attribute("version");
        match version.filter(|version| version.starts_with("1.") || version.starts_with("2.")) {
            Some(version) => Ok((cursor, version)),
            None => Err(failed("it is not of LTFS version 1 or 2")),
        }
    }

    pub fn error(&self, why: impl Display) -> Error {
        failed(format!(
            "at byte {}: {}",
            self.0.buffer_position(),
            Escaped(why.to_string().as_bytes())
        ))
    }

    fn next(&mut self) -> Result<Event<'a>> {
        match self.0.read_event() {
            Ok(Event::Eof) => Err(self.error("it is cut short")),
            event => event.map_err(|error| self.error(error)),
        }
    }

    /// `None` at the end of the element that the cursor is in.
    pub fn child(&mut self) -> Result<Option<Element<'a>>> {
        loop {
            match self.next()? {
                Event::Start(start) => return Ok(Some(Element(start))),
                Event::End(_) => return Ok(None),
                _ => {}
            }
        }
    }

    pub fn skip(&mut self) -> Result<()> {
        let mut depth = 1_u64;
        while depth > 0 {
            depth = if self.child()?.is_some() { depth + 1 } else { depth - 1 };
        }
        Ok(())
    }

    pub fn text(&mut self) -> Result<String> {
        let mut text = String::new();
        loop {
            match self.next()? {
                Event::Text(piece) => text += &piece.xml10_content(),
                Event::CData(piece) => text += &piece.xml10_content(),
                Event::GeneralRef(name) => {
                    match (name.resolve_char_ref(), resolve_xml_entity(&name)) {
                        (Ok(Some(character)), _) => text.push(character),
                        (_, Some(entity)) => text += entity,
                        _ => return Err(self.error("it has an entity that XML does not define")),
                    }
                }
                Event::Start(_) => return Err(self.error("an element stands where text should")),
                Event::End(_) => return Ok(text),
                _ => {}
            }
        }
    }

    pub fn value<T: FromStr>(&mut self, element: &Element<'_>) -> Result<T> {
        let value = self.text()?.trim().parse();
        value.map_err(|_| self.error(format!("{} is malformed", element.name())))
    }

    pub fn truth(&mut self) -> Result<bool> {
        Ok(is_true(self.text()?.trim()))
    }

    pub fn name(&mut self, element: &Element<'_>) -> Result<Vec<u8>> {
        let (text, encoded) = (self.text()?, element.attribute("percentencoded"));
        Ok(if encoded.is_some_and(|it| is_true(&it)) {
            percent_decode_str(&text).collect()
        } else {
            text.into()
        })
    }

    /// A time that cannot be read is not worth losing a volume for.
    pub fn time(&mut self) -> Result<Time> {
        let nanoseconds = self.text()?.trim().parse().map_or(0, Timestamp::as_nanosecond);
        let seconds = nanoseconds.div_euclid(1_000_000_000) as i64;
        Ok(Time { seconds, nanoseconds: nanoseconds.rem_euclid(1_000_000_000) as u32 })
    }
}

fn is_true(text: &str) -> bool {
    matches!(text, "true" | "1")
}

pub fn name_element(name: &str) -> String {
    const ENCODED: &AsciiSet = &CONTROLS.add(b':').add(b'%');
    let (attribute, name) = match name.contains(|c: char| c == ':' || c.is_control()) {
        true => (" percentencoded=\"true\"", Cow::from(utf8_percent_encode(name, ENCODED))),
        false => ("", name.into()),
    };
    format!("<name{attribute}>{}</name>", escape(name))
}

/// The format has only the years 0 to 9999.
pub fn time_text(time: Time) -> String {
    const YEAR_ZERO_S: i64 = -62_167_219_200;
    let stamp = Timestamp::new(time.seconds.max(YEAR_ZERO_S), time.nanoseconds as i32);
    stamp.unwrap_or(Timestamp::MAX).strftime("%Y-%m-%dT%H:%M:%S.%9fZ").to_string()
}
