//! Puts users' text into messages.

const LONGEST_QUOTE: usize = 253;
const LONGEST_LIST: usize = 5;

/// Quotes, escapes and shortens, so that the text can neither forge a log line nor flood one.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(LONGEST_QUOTE)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// Quotes the first few names and counts the rest.
pub fn listed(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(LONGEST_LIST).map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The candidate that is most like what was typed.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed[..typed.floor_char_boundary(LONGEST_QUOTE)].trim().to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        strsim::normalized_damerau_levenshtein(&typed, &candidate) + strsim::sorensen_dice(&typed, &candidate)
    };
    candidates.into_iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// An error with all its causes, on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_one_short_line() {
        assert_eq!(quoted("a\n\u{1b}\"b"), r#""a\n\u{1b}\"b""#);
        assert_eq!(quoted(&"é".repeat(500)), format!("\"{}\"...", "é".repeat(126)));
    }

    #[test]
    fn long_lists_are_counted() {
        assert_eq!(listed(["a", "b"]), r#""a", "b""#);
        assert_eq!(listed(["a", "b", "c", "d", "e", "f", "g"]), r#""a", "b", "c", "d", "e" and 2 more"#);
    }
}
