//! The code blocks of the README and the manual, so that tests run the very text that users copy.

use std::fs;
use std::path::Path;

use super::{CSI_CM, try_run};

/// Those that name a language. The others are drawings.
pub fn blocks(page: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.filter(|(language, _)| !language.is_empty()).map(|(_, code)| code.into()).collect()
}

/// Counted from 1.
pub fn block(page: &str, number: usize) -> String {
    blocks(page).remove(number - 1)
}

/// Runs a script as on a workstation that has `csi-cm` installed.
pub fn shell(script: &str) -> Result<String, String> {
    let folder = Path::new(CSI_CM).parent().unwrap().display();
    try_run(&["bash", "-eo", "pipefail", "-c", &format!("PATH={folder}:$PATH\n{script}")], "")
}
