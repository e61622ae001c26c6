//! Measures the driver's process.

use std::fs;

use nix::unistd::Pid;

use crate::kit::driver;

/// Restarts the driver, so that it holds no memory from an earlier part.
pub fn fresh_driver() -> Pid {
    driver::kill(&driver::pod());
    driver::wait_until_ready();
    driver::process(&driver::pod())
}

pub fn field(process: Pid, file: &str, name: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
}

pub fn resident_mib(process: Pid) -> f64 {
    field(process, "status", "VmRSS:") / 1024.0
}

/// The CPU time of the threads that live now.
pub fn cpu_ms(process: Pid) -> f64 {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    threads.map(|thread| field(process, &format!("task/{}/schedstat", thread.file_name().display()), "") / 1e6).sum()
}
