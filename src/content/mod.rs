//! Pure values and rules. Nothing here touches a client, a runtime, a file or a clock.

mod commit;
pub mod document;
pub mod gather;
pub mod items;
pub mod merge;
mod names;
pub mod oversize;
pub mod pace;
mod quantity;
mod selector;
mod share;
pub mod size;
mod snapshot;
pub mod text;
mod value;

pub use commit::{Commit, Mutation, Receipt, Receipts};
pub use names::{Choice, Key, Origin, PodRef, is_label_value, is_namespace, is_object_name, is_partial_mount};
pub use quantity::Quantity;
pub use selector::Selector;
pub use share::Share;
pub use snapshot::Snapshot;
pub use value::{Digest, Value, Values};

#[cfg(test)]
pub mod testing;
