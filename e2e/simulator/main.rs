//! The kernel's side of IBM Z crypto cards, below the folder that is its argument.
//!
//! The AP bus is plain files, which tests change to plug cards in and take queues offline. The zcrypt class is a
//! FUSE filesystem, because a write to it must take effect, or fail, before it returns. Each start is a fresh boot.

mod cards;
mod kernel;
mod sysfs;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use nix::mount::{MntFlags, umount2};

fn main() -> std::io::Result<()> {
    let root = PathBuf::from(std::env::args_os().nth(1).expect("usage: s390-simulator FOLDER"));
    let _ = umount2(&root.join("zcrypt"), MntFlags::MNT_DETACH);
    let _ = fs::remove_dir_all(&root);
    for folder in ["dev", "proc", "zcrypt", "sys/bus/ap", "sys/class", "sys/devices/virtual"] {
        fs::create_dir_all(root.join(folder))?;
    }
    fs::write(
        root.join("proc/sysinfo"),
        "Manufacturer:         IBM\nType:                 3931\nModel:                701  A01\nSequence Code:        00000000000829E7\n",
    )?;
    for (name, text) in [
        ("ap_interrupts", "1"),
        ("ap_max_adapter_id", "255"),
        ("ap_max_domain_id", "84"),
        ("poll_thread", "0"),
        ("poll_timeout", "250000"),
    ] {
        fs::write(root.join("sys/bus/ap").join(name), format!("{text}\n"))?;
    }
    for (adapter, kind) in [(4, "CEX8P"), (5, "CEX7C"), (6, "CEX6A")] {
        cards::plug(&root, adapter, kind)?;
    }
    symlink("../../zcrypt/class", root.join("sys/class/zcrypt"))?;
    symlink("../../../zcrypt/nodes", root.join("sys/devices/virtual/zcrypt"))?;
    fuser::mount(
        sysfs::Sysfs::new(kernel::Kernel::new(root.join("dev"))),
        root.join("zcrypt"),
        &fuser::Config::default(),
    )
}
