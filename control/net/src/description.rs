//! What both OpenAPI descriptions need doing to them.

use serde_json::Value;

/// utoipa gives an unsigned integer the format of a signed one, which rules out half of its range.
pub fn widen_unsigned(description: &mut Value) {
    match description {
        Value::Array(items) => items.iter_mut().for_each(widen_unsigned),
        Value::Object(fields) => {
            let most = match fields.get("format").and_then(Value::as_str) {
                Some("int32") => Some(u32::MAX.into()),
                Some("int64") => Some(u64::MAX),
                _ => None,
            };
            if let Some(most) = most.filter(|_| fields.get("minimum").is_some_and(Value::is_u64)) {
                fields.remove("format");
                fields.entry("maximum").or_insert(most.into());
            }
            fields.values_mut().for_each(widen_unsigned);
        }
        _ => {}
    }
}
