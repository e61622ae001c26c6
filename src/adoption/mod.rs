//! Turns a pod's `configMap:` volumes into csi-cm volumes that follow. This is pure: the webhook and `csi-cm adopt` share it.

mod placement;
mod pod;
#[cfg(test)]
mod tests;
mod volume;

pub use placement::has_driver;
pub use pod::{LABEL, Mode, Surroundings, adopt, keep_adopted};
