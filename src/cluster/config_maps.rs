//! Decodes and patches ConfigMaps, in protobuf.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::api::{Patch, PatchParams};
use prost::Message;
use prost::bytes::Bytes;
use serde::de::IgnoredAny;

use super::ApiError;
use super::protobuf::{Reply, decode, entries, messages, text};
use super::protobuf_endpoint::{ProtobufEndpoint, ProtobufObject};
use super::watch::Object;
use crate::budget::{PER_KEY, Tenant, Transfer};
use crate::content::gather::Details;
use crate::content::release::{Annotations, SHARE_WITH, Staged, content_id};
use crate::content::{Digest, Key, Receipts, Snapshot, Value};

/// A ConfigMap whose keys are not decoded yet.
pub struct ConfigMap {
    metadata: messages::ObjectMeta,
    content: messages::ConfigMap,
}

impl From<messages::ConfigMap> for ConfigMap {
    fn from(mut content: messages::ConfigMap) -> Self {
        Self { metadata: content.metadata.take().unwrap_or_default(), content }
    }
}

impl ProtobufObject for ConfigMap {
    type Message = messages::ConfigMap;
}

impl Object for ConfigMap {
    fn name(&self) -> (&str, &str) {
        (&self.metadata.namespace, &self.metadata.name)
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl ConfigMap {
    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// What decoding its keys takes, beyond their bytes. For tiny keys that is many times the object's size.
    pub fn decoding_cost(&self) -> u64 {
        PER_KEY * (self.content.data.len() + self.content.binary_data.len()) as u64
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        entries(&self.metadata.labels).map(|(name, value)| (name, text(&value))).collect()
    }

    /// Each key with its bytes, and with whether it is in `binaryData`.
    pub fn entries(&self) -> impl Iterator<Item = (Key, Bytes, bool)> {
        let maps = [(&self.content.data, false), (&self.content.binary_data, true)];
        let all = maps.into_iter().flat_map(|(map, is_binary)| entries(map).map(move |entry| (entry, is_binary)));
        all.filter_map(|((name, bytes), is_binary)| Some((Key::new(&name)?, bytes, is_binary)))
    }

    /// Only the keys of `data`, which is all that a Secret has.
    pub fn data(&self) -> impl Iterator<Item = (Key, Bytes)> {
        entries(&self.content.data).filter_map(|(name, bytes)| Some((Key::new(&name)?, bytes)))
    }

    pub fn annotation(&self, name: &str) -> Option<Bytes> {
        entries(&self.metadata.annotations).find(|(its, _)| its == name).map(|(_, value)| value)
    }

    pub fn details(&self) -> Details {
        const LONGEST: usize = 1100;
        let short = |value: Bytes| text(&value[..value.len().min(LONGEST)]);
        let annotations = entries(&self.metadata.annotations).map(|(name, value)| (name, short(value))).collect();
        Details { version: self.version().into(), annotations }
    }

    pub fn annotations(&self) -> Annotations {
        Annotations::new(entries(&self.metadata.annotations))
    }

    pub fn content_id(&self) -> String {
        content_id(self.uid(), self.entries().map(|(key, bytes, _)| (key, Digest::of(&bytes))))
    }

    /// `None` without stages.
    pub fn staged(&self) -> Option<Box<Staged>> {
        let annotations = Some(self.annotations()).filter(Annotations::is_staged)?;
        let (uid, version, promotion) =
            (self.uid().into(), self.version().into(), annotations.promotion().ok().flatten());
        Some(Staged { uid, version, id: self.content_id(), promotion }.into())
    }

    /// Each field manager, with when it last wrote and with its keys.
    pub fn managers(&self) -> Vec<(String, i64, BTreeSet<Key>)> {
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Fields {
            #[serde(rename = "f:data")]
            data: BTreeMap<String, IgnoredAny>,
            #[serde(rename = "f:binaryData")]
            binary_data: BTreeMap<String, IgnoredAny>,
        }
        let manager = |messages::ManagedFieldsEntry { manager, time, fields_v1 }| {
            let Fields { data, binary_data } =
                serde_json::from_slice(&fields_v1.unwrap_or_default().raw).unwrap_or_default();
            let names = data.into_keys().chain(binary_data.into_keys());
            (
                manager,
                time.unwrap_or_default().seconds,
                names.filter_map(|name| Key::new(name.strip_prefix("f:")?)).collect(),
            )
        };
        self.metadata.managed_fields.iter().filter_map(|entry| decode(entry.clone()).ok()).map(manager).collect()
    }

    pub fn snapshot(&self) -> Snapshot {
        let receipts = self.annotation(Receipts::ANNOTATION);
        let mut snapshot = Snapshot {
            receipts: receipts.map(|all| Receipts::parse(&text(&all))).unwrap_or_default(),
            version: self.metadata.resource_version.clone(),
            immutable: self.content.immutable,
            staged: self.staged(),
            share_digest: self.annotation(SHARE_WITH).map(|text| Digest::of(&text)),
            ..Snapshot::default()
        };
        for (key, bytes, is_binary) in self.entries() {
            if is_binary {
                snapshot.binary.insert(key.clone());
            }
            snapshot.values.insert(key, Value::new(bytes.to_vec()));
        }
        snapshot
    }
}

/// The stored form of a revision: a ConfigMap with only its keys.
pub fn encode_content(content: &Snapshot) -> Vec<u8> {
    let mut message = messages::ConfigMap::default();
    for (key, value) in &content.values {
        let entry = messages::MapEntry { key: key.to_string(), value: Bytes::copy_from_slice(value.bytes()) };
        if content.binary.contains(key) { &mut message.binary_data } else { &mut message.data }
            .push(entry.encode_to_vec().into());
    }
    message.encode_to_vec()
}

pub fn decode_content(bytes: Vec<u8>) -> Result<Snapshot, ApiError> {
    Ok(ConfigMap::from(decode::<messages::ConfigMap>(bytes.into())?).snapshot())
}

/// The ConfigMaps of a namespace, or of all.
pub type ConfigMaps = ProtobufEndpoint<ConfigMap>;

impl ConfigMaps {
    pub fn new(client: kube::Client, namespace: Option<&str>, tenant: &Arc<Tenant>) -> Self {
        Self::of_resource("configmaps", client, namespace, tenant)
    }

    /// A Secret has its metadata and its `data` in the same fields as a ConfigMap, and so is read as one.
    pub fn secrets(client: kube::Client, namespace: Option<&str>, tenant: &Arc<Tenant>) -> Self {
        Self::of_resource("secrets", client, namespace, tenant)
    }

    /// Sends the merge patch that `patch` makes, of about this size, and hands the new ConfigMap to `take`.
    pub async fn patch<T>(
        &self,
        name: &str,
        tenant: &Arc<Tenant>,
        (size, patch): (usize, impl FnOnce() -> serde_json::Value),
        take: impl FnOnce(ConfigMap) -> T,
    ) -> Result<T, ApiError> {
        let mut room = Transfer::commit(tenant, 2 * size).await;
        let options = PatchParams { field_manager: Some("csi-cm".into()), ..PatchParams::default() };
        let request = self.requests.patch(name, &options, &Patch::Merge(patch()));
        // JSON takes six bytes for a control character.
        room.charge.set(request.as_ref().map_or(0, |request| request.body().capacity() as u64));
        let reply = Reply::to(&self.client, request).await?;
        drop(room);
        reply.object(tenant, |message: messages::ConfigMap| take(message.into())).await
    }
}

#[cfg(test)]
impl ConfigMap {
    pub fn of(version: &str, data: &[(&str, &str)]) -> Self {
        let entry =
            |(key, value): &(&str, &str)| messages::MapEntry { key: (*key).into(), value: value.to_string().into() };
        let data = data.iter().map(|pair| entry(pair).encode_to_vec().into()).collect();
        let metadata = Some(messages::ObjectMeta { resource_version: version.into(), ..Default::default() });
        messages::ConfigMap { metadata, data, ..Default::default() }.into()
    }
}
