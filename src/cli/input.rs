//! Reading the files that users name.

use super::flags::Failure;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// `-` is standard input. It reads one byte past the limit, so that the caller can tell that there is more.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Failure> {
    let input: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    input
        .and_then(|input| input.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(bytes)
}
