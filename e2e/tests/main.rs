//! End-to-end tests: real pods, a real kubelet and the shipped manifests. Run them with `make e2e`.

mod access;
mod built_in;
mod cex;
mod commands;
mod committing;
mod confinement;
mod editing;
mod endpoint;
mod examples;
mod faults;
mod following;
mod injector;
mod kit;
mod manual;
mod mounting;
mod nanny;
mod operating;
mod prerequisites;
mod protocol;
mod refusals;
mod reloading;
mod rescue;
mod rollouts;
mod selecting;
mod sharing;
