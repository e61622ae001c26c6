//! Pure values and rules. Nothing here touches a client, a runtime, a clock or a file.

mod commit;
pub mod merge;
mod names;
pub mod oversize;
pub mod pace;
pub mod quantity;
mod share;
mod snapshot;
pub mod text;
mod value;

pub use commit::{Commit, Receipt, Receipts};
pub use names::{ConfigMapRef, Key, PodRef, is_namespace, is_object_name, is_partial_mount};
pub use share::Share;
pub use snapshot::Snapshot;
pub use value::{Digest, Value, Values};

#[cfg(test)]
pub mod testing;
