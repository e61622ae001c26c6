//! Unix sockets on which the kubelet calls.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;

/// Removes the socket's file when dropped, which tells the kubelet that the plugin is gone.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.0));
    }
}

/// Replaces a socket that an earlier process left.
pub fn listen(path: &Path) -> io::Result<(SocketFile, UnixListenerStream)> {
    drop(SocketFile(path.into()));
    let listener = UnixListener::bind(path)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {}: {error}", path.display())))?;
    Ok((SocketFile(path.into()), UnixListenerStream::new(listener)))
}
