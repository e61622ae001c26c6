//! Checks a ConfigMap's `csi-cm/` annotations, and its keys against `csi-cm/validate`. The controller's webhook and
//! `csi-cm check` share this, so they say the same.

mod formats;
mod rules;

#[cfg(test)]
mod tests;

pub use rules::{ConfigMap, Verdict, validate};
