//! What `make` says on a machine that lacks something.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::kit::*;

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    let said = String::from_utf8(output.stderr).unwrap();
    said.lines().filter(|line| !line.starts_with("make")).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_missing_prerequisite_gets_one_line_before_any_build() {
    let path = tempfile::tempdir().unwrap();
    let provide = |program: &str| {
        let found = run(&["bash", "-c", &format!("command -v {program}")]);
        std::os::unix::fs::symlink(found.trim(), path.path().join(program)).unwrap();
    };
    ["make", "bash", "find"].into_iter().for_each(provide);
    for (program, advice) in [
        ("cargo", "install Rust with rustup"),
        ("cc", "install the package gcc"),
        ("unshare", "install the package util-linux"),
    ] {
        for target in ["demo", "test"] {
            let said = refusal(Command::new("make").arg(target).env_clear().env("PATH", path.path()));
            assert_eq!(said, format!("error: {program} is missing; {advice}"));
        }
        provide(program);
    }
}

#[test]
fn without_root_it_says_how_to_get_it() {
    // Another user may not be able to enter the checkout.
    let copy = tempfile::tempdir().unwrap();
    let folder = copy.path().to_str().unwrap();
    run(&["cp", "-r", "--parents", "Makefile", "e2e/prerequisites", "e2e/lib", folder]);
    run(&["mkdir", &format!("{folder}/src"), &format!("{folder}/proto")]);
    run(&["chmod", "-R", "a+rX", folder]);
    let said = refusal(
        Command::new("make").arg("demo").env_clear().env("PATH", "/usr/bin:/bin").current_dir(folder).uid(65534),
    );
    assert!(said.starts_with("error: the local cluster needs root; run: sudo env") && !said.contains('\n'), "{said}");
}
