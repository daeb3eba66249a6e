//! A reply as indented lines, for people. What is empty is left out.

use serde_json::Value;

use crate::print;

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(all) => all.is_empty(),
        Value::Object(all) => all.values().all(is_empty),
        value => value.is_null(),
    }
}

/// What fits on the line of its name.
fn inline(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(print::text(text)),
        Value::Number(number) if number.is_f64() => {
            Some(format!("{}", (number.as_f64()? * 1000.0).round() / 1000.0))
        }
        Value::Array(all) => all
            .iter()
            .map(|it| inline(it).filter(|_| !it.is_array()))
            .collect::<Option<Vec<_>>>()
            .map(|all| all.join(", ")),
        Value::Object(all) if all.len() == 2 => {
            Some(format!("{} to {}", inline(all.get("low")?)?, inline(all.get("high")?)?))
        }
        Value::Object(_) => None,
        value => Some(value.to_string()),
    }
}

fn lines(value: &Value) -> Vec<String> {
    let indented = |value: &Value, first: &'static str| {
        lines(value)
            .into_iter()
            .enumerate()
            .map(move |(at, line)| format!("{}{line}", if at == 0 { first } else { "  " }))
    };
    let field = |(name, value): (&String, &Value)| match (print::text(name), inline(value)) {
        // It is to be submitted as it is.
        (name, _) if name == "request" => vec![format!("{name}: {value}")],
        (name, Some(text)) => vec![format!("{name}: {text}")],
        (name, None) => [format!("{name}:")].into_iter().chain(indented(value, "  ")).collect(),
    };
    match (inline(value), value) {
        (None, Value::Array(all)) => all.iter().flat_map(|item| indented(item, "- ")).collect(),
        (None, Value::Object(all)) => {
            all.iter().filter(|(_, value)| !is_empty(value)).flat_map(field).collect()
        }
        (text, _) => text.into_iter().collect(),
    }
}

pub fn of(value: &Value) -> String {
    if is_empty(value) { "none".to_owned() } else { lines(value).join("\n") }
}
