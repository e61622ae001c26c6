#[cfg(not(feature = "cli"))]
fn main() {}

#[cfg(feature = "cli")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        ["csi", "deviceplugin", "kubernetes", "podresources", "registration"].map(|name| format!("{name}.proto"));
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".kubernetes")
        .compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
