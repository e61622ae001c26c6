//! A grant on one ConfigMap to one namespace or account.

use super::ConfigMapRef;

#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub config_map: ConfigMapRef,
    pub namespace: String,
    /// `None` is every service account of the namespace.
    pub account: Option<String>,
    pub write: bool,
}

impl Share {
    /// `NAMESPACE` or `NAMESPACE/ACCOUNT`.
    pub fn grantee(&self) -> String {
        self.account.iter().fold(self.namespace.clone(), |namespace, account| format!("{namespace}/{account}"))
    }

    /// Each verb and resource that must be granted. Reading in one's own namespace needs none.
    pub fn rights(&self) -> Vec<(&'static str, &'static str)> {
        let read = (self.namespace != self.config_map.namespace).then_some(("get", "configmaps"));
        read.into_iter().chain(self.write.then_some(("update", "configmaps/commit"))).collect()
    }

    pub fn command(&self) -> String {
        let ConfigMapRef { namespace, name } = &self.config_map;
        format!(
            "csi-cm share {name} -n {namespace} --with {}{}",
            self.grantee(),
            if self.write { " --write" } else { "" }
        )
    }
}
