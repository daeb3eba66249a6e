//! JSON that remembers its lines.

use jsonc_parser::{
    ParseOptions,
    ast::{Object, Value},
    common::Ranged,
    parse_to_ast,
};

use crate::report::{Remarks, shown};

const STRICT: ParseOptions = ParseOptions {
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub struct Document<'a> {
    pub top: Object<'a>,
    line_ends: Vec<usize>,
}

impl<'a> Document<'a> {
    /// A null, or a key given twice, is a fault too.
    pub fn parse(text: &'a str, about: &mut Remarks<'_>) -> Option<Self> {
        let top = match parse_to_ast(text, &Default::default(), &STRICT).map(|it| it.value) {
            Ok(Some(Value::Object(top))) => Ok(top),
            Ok(_) => Err((1, "it is not a JSON object".to_owned())),
            Err(error) => Err((error.line_display(), format!("it is not JSON: {}", error.kind()))),
        };
        let top = top.map_err(|(line, why)| about.fault(line as u64, why)).ok()?;
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let document = Self { top, line_ends };
        document.check_object(&document.top, about);
        Some(document)
    }

    pub fn line(&self, of: &impl Ranged) -> u64 {
        1 + self.line_ends.partition_point(|&end| end < of.range().start) as u64
    }

    fn check_object(&self, object: &Object<'_>, about: &mut Remarks<'_>) {
        let mut keys = std::collections::HashSet::new();
        for property in &object.properties {
            let key = property.name.as_str();
            if !keys.insert(key) {
                about.fault(self.line(property), format!("{} is given twice", shown(key)));
            }
            self.check_value(key, &property.value, about);
        }
    }

    fn check_value(&self, key: &str, value: &Value<'_>, about: &mut Remarks<'_>) {
        match value {
            Value::Object(object) => self.check_object(object, about),
            Value::Array(array) => {
                array.elements.iter().for_each(|it| self.check_value(key, it, about))
            }
            Value::NullKeyword(null) => {
                about
                    .fault(self.line(null), format!("{} is a bare null; mark the gap", shown(key)));
            }
            _ => {}
        }
    }
}

/// A string's or a number's text.
pub fn text<'a>(object: &'a Object<'_>, key: &str) -> Option<&'a str> {
    match &object.get(key)?.value {
        Value::StringLit(string) => Some(&string.value),
        Value::NumberLit(number) => Some(number.value),
        _ => None,
    }
}

/// As Python writes it, which may have `Infinity` in it.
pub fn lenient(text: &str) -> Option<Object<'_>> {
    let text = text.trim_start_matches('\u{FEFF}');
    match parse_to_ast(text, &Default::default(), &Default::default()).ok()?.value? {
        Value::Object(object) => Some(object),
        _ => None,
    }
}

pub fn pretty(value: &serde_json::Value) -> String {
    format!("{value:#}\n")
}
