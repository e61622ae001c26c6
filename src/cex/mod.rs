//! A kubelet device plugin for IBM Crypto Express cards, which reloads its config.
//!
//! An APQN is one domain of one adapter. The config groups APQNs into sets, and each set is a resource. A container
//! that is given one gets a zcrypt node that reaches only that APQN, and a shadow sysfs that shows only that APQN.

mod ap_bus;
mod config;
mod device;
mod expiry;
mod holders;
mod instance;
mod metrics;
mod nodes;
mod offer;
mod plugin;
mod service;
mod settings;
mod shadow;
mod zcrypt;

use std::io;
use std::path::Path;

pub use config::{Config, LARGEST_CONFIG};
pub use plugin::Plugin;
pub use settings::Settings;

const RESOURCE_PREFIX: &str = "cex.s390.ibm.com/";
/// It is there whatever the kubelet's root folder is.
const DEVICE_PLUGINS: &str = "/var/lib/kubelet/device-plugins";

mod proto {
    #![allow(clippy::all, dead_code, reason = "generated")]

    pub mod device_plugin {
        tonic::include_proto!("v1beta1");
    }

    pub mod pod_resources {
        tonic::include_proto!("v1");
    }
}

/// Puts the path into an error.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn read_text(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&std::fs::read(path).map_err(at(path))?).into_owned())
}

/// A folder that is not there has none.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect())
            .map_err(at(folder)),
    }
}
