//! Where a role keeps its certificates, and where its clients find the authorities to trust.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::json;

use super::error::timed;
use super::{ApiError, Cluster};
use crate::content::document::items;

pub const CA_CONFIG_MAP: &str = "csi-cm-ca";
const SECRET_KEY: &str = "certificates.json";

pub struct Stored {
    pub bytes: Vec<u8>,
    version: Option<String>,
}

impl Cluster {
    pub async fn load_certificates(&self, secret: &str) -> Result<Stored, ApiError> {
        let secret = timed(self.own("Secret").get(secret)).await?;
        let bytes = BASE64.decode(secret.data["data"][SECRET_KEY].as_str().unwrap_or_default()).unwrap_or_default();
        Ok(Stored { bytes, version: secret.metadata.resource_version })
    }

    /// Fails with 409 if another replica has stored its own since `earlier`.
    pub async fn store_certificates(&self, secret: &str, earlier: &Stored, bytes: &[u8]) -> Result<(), ApiError> {
        let patch =
            json!({"metadata": {"resourceVersion": earlier.version}, "data": {SECRET_KEY: BASE64.encode(bytes)}});
        timed(self.own("Secret").patch(secret, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
    }

    pub async fn publish_ca_in_config_map(&self, bundle: &str) -> Result<(), ApiError> {
        let (api, data) = (self.own("ConfigMap"), json!({"ca.crt": bundle}));
        if timed(api.get_opt(CA_CONFIG_MAP)).await?.is_some_and(|found| found.data["data"]["ca.crt"] == bundle) {
            return Ok(());
        }
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CA_CONFIG_MAP}, "data": data});
        timed(api.patch(CA_CONFIG_MAP, &PatchParams::apply("csi-cm").force(), &Patch::Apply(object))).await.map(drop)
    }

    pub async fn publish_ca_in_webhook(&self, configuration: &str, bundle: &str) -> Result<(), ApiError> {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration");
        let (api, bundle) =
            (Api::<DynamicObject>::all_with(self.client.clone(), &ApiResource::from_gvk(&kind)), BASE64.encode(bundle));
        let found = timed(api.get(configuration)).await?;
        let outdated = items(&found.data["webhooks"]).filter(|webhook| webhook["clientConfig"]["caBundle"] != *bundle);
        let webhooks: Vec<_> =
            outdated.map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}})).collect();
        if webhooks.is_empty() {
            return Ok(());
        }
        timed(api.patch(configuration, &PatchParams::default(), &Patch::Strategic(json!({"webhooks": webhooks}))))
            .await
            .map(drop)
    }

    fn own(&self, kind: &str) -> Api<DynamicObject> {
        Api::default_namespaced_with(
            self.client.clone(),
            &ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind)),
        )
    }
}
