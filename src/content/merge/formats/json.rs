//! JSON, also with comments and trailing commas.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde::de::IgnoredAny;

use crate::content::document::{count_values, too_deep_at};
use crate::content::merge::data::{Data, MOST_VALUES, Unreadable, id};
use crate::content::merge::outline::{Entry, Node, list_entries};
use crate::content::text::BYTE_ORDER_MARK;

pub fn parse(text: &str) -> Result<Node, Unreadable> {
    // An empty collection counts there too.
    if count_values(text.as_bytes()) > 2 * MOST_VALUES || too_deep_at(text.as_bytes()).is_some() {
        return Err(Unreadable::Unmergeable);
    }
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|_| Unreadable::Syntax)?;
    node(text, parsed.value.ok_or(Unreadable::Syntax)?)
}

pub fn is_standard(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text.trim_start_matches(BYTE_ORDER_MARK)).is_ok()
}

fn node(text: &str, value: Value) -> Result<Node, Unreadable> {
    let span = value.start()..value.end();
    Ok(match value {
        Value::Object(object) => {
            let (mut values, mut entries) = (Vec::new(), Vec::new());
            for property in object.properties {
                let (key, value) = (property.name.into_string(), node(text, property.value)?);
                values.push((key.clone(), value.data.clone()));
                entries.push(Entry { id: id(key), start: property.range.start, value });
            }
            Node::brackets(Data::map(values)?, span, entries)
        }
        Value::Array(array) => {
            let items = array.elements.into_iter().map(|item| node(text, item)).collect::<Result<Vec<_>, _>>()?;
            let data = Data::list(items.iter().map(|item| item.data.clone()).collect())?;
            let entries = list_entries(&data, items.into_iter().map(|item| (item.span.start, item)));
            Node::brackets(data, span, entries)
        }
        Value::StringLit(string) => Node::leaf(Data::string(&string.value), span),
        // A number is compared as it is written, so no digit is rounded away.
        _ => Node::leaf(Data::scalar(text.get(span.clone())), span),
    })
}
