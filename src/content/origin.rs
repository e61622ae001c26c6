//! Where a volume's content comes from.

use std::fmt;

use super::Selector;

/// One ConfigMap, or all of a namespace that match a selector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub namespace: String,
    pub choice: Choice,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Choice {
    Name(String),
    Selector(Selector),
}

impl Origin {
    pub fn named(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), choice: Choice::Name(name.into()) }
    }

    pub fn name(&self) -> Option<&str> {
        match &self.choice {
            Choice::Name(name) => Some(name),
            Choice::Selector(_) => None,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.choice {
            Choice::Name(name) => write!(f, "{}/{name}", self.namespace),
            Choice::Selector(selector) => write!(f, "{}/{{{selector}}}", self.namespace),
        }
    }
}
