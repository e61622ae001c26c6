//! The real sync code on real folders. Only the ConfigMap, the clock and the delivery of news are played.

mod editing;
mod format;
mod mirroring;
mod model;
mod policies;
mod races;
mod rig;
mod sub_paths;
