//! `csi-cm` for the local cluster. As an example it is built from the same dependencies as the tests are.

fn main() -> std::process::ExitCode {
    csi_cm::run_command()
}
