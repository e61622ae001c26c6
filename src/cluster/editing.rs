//! A ConfigMap that a person changes with their own rights, for `csi-cm undo` and `csi-cm promote`.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;

use super::ApiError;
use super::error::timed;
use crate::content::release::{Annotations, PROMOTED, Promotion, content_id};
use crate::content::{Digest, Snapshot};

pub struct EditableConfigMap {
    api: Api<ConfigMap>,
    object: ConfigMap,
}

impl EditableConfigMap {
    pub(super) async fn read(client: kube::Client, namespace: &str, name: &str) -> Result<Self, ApiError> {
        let api = Api::namespaced(client, namespace);
        Ok(Self { object: timed(api.get(name)).await?, api })
    }

    pub fn uid(&self) -> &str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn annotations(&self) -> Annotations {
        Annotations::new(self.object.metadata.annotations.iter().flatten())
    }

    pub fn content_id(&self) -> String {
        let text = self.object.data.iter().flatten().map(|(key, value)| (key, Digest::of(value.as_bytes())));
        let binary = self.object.binary_data.iter().flatten().map(|(key, ByteString(bytes))| (key, Digest::of(bytes)));
        content_id(self.uid(), text.chain(binary))
    }

    pub fn set_content(&mut self, content: &Snapshot) {
        let (data, binary_data) =
            (self.object.data.insert(Default::default()), self.object.binary_data.insert(Default::default()));
        for (key, value) in &content.values {
            match content.as_text(key, value) {
                Some(text) => drop(data.insert(key.to_string(), text.into())),
                None => drop(binary_data.insert(key.to_string(), ByteString(value.bytes().into()))),
            }
        }
    }

    /// Writes the ConfigMap with a promotion of its content. Fails with 409 if it has changed since it was read.
    pub async fn write_promoted(mut self, stage: Option<usize>, manager: &str) -> Result<(), ApiError> {
        let version = self.object.metadata.resource_version.clone().unwrap_or_default();
        let (promotion, metadata) = (Promotion { id: self.content_id(), version, stage }, &mut self.object.metadata);
        metadata.annotations.get_or_insert_default().insert(PROMOTED.into(), promotion.to_string());
        let name = metadata.name.clone().unwrap_or_default();
        let options = PostParams { field_manager: Some(manager.into()), ..PostParams::default() };
        timed(self.api.replace(&name, &options, &self.object)).await.map(drop)
    }
}
