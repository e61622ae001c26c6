fn main() -> std::process::ExitCode {
    csi_cm::run_command()
}
