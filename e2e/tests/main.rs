//! End-to-end tests: real pods, a real kubelet and the shipped manifests. Run them with `make e2e`.

mod access;
mod built_in;
mod cex;
mod commands;
mod committing;
mod confinement;
mod editing;
mod examples;
mod faults;
mod following;
mod kit;
mod mounting;
mod operating;
mod protocol;
mod refusals;
mod rescue;
mod selecting;
mod sharing;
