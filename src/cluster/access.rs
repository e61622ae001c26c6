//! Asks RBAC what a pod's service account may do with a ConfigMap.

use std::time::Instant;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;

use super::ApiError;
use super::coalesce::Coalesced;
use super::error::timed;
use crate::content::{Origin, PodRef, Rights, Share};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authorization {
    Rbac,
    None,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Question {
    user: String,
    user_namespace: String,
    config_map: Origin,
    commits: bool,
}

impl Question {
    /// Reading in one's own namespace needs no right, as with the built-in volume.
    pub fn new(pod: &PodRef, config_map: &Origin, commits: bool) -> Option<Self> {
        let question =
            Self { user: pod.user(), user_namespace: pod.namespace.clone(), config_map: config_map.clone(), commits };
        (commits || question.crosses_namespaces()).then_some(question)
    }

    fn crosses_namespaces(&self) -> bool {
        self.user_namespace != self.config_map.namespace
    }
}

/// A SubjectAccessReview that all volumes with the same account, ConfigMap and needs share.
pub struct Review {
    api: Api<SubjectAccessReview>,
    question: Question,
    last: Coalesced<Rights>,
}

impl Review {
    pub(super) fn new(client: kube::Client, question: Question) -> Self {
        Self { api: Api::all(client), question, last: Coalesced::default() }
    }

    /// The rights as they were at `since` or later, and when they were asked for.
    pub async fn rights(&self, since: Instant) -> Result<(Rights, Instant), ApiError> {
        self.last.ask(since, self.ask()).await
    }

    async fn ask(&self) -> Result<Rights, ApiError> {
        let read = Share::read_verb(self.question.config_map.name());
        let may_read =
            async { Ok::<_, ApiError>(!self.question.crosses_namespaces() || self.allowed(read, None).await?) };
        let may_commit = async {
            Ok(!self.question.commits
                || self.allowed("update", Some("commit")).await?
                || self.allowed("update", None).await?)
        };
        Ok(match futures::future::try_join(may_read, may_commit).await? {
            (false, _) => Rights::Nothing,
            (true, false) => Rights::ReadOnly,
            (true, true) => Rights::All,
        })
    }

    async fn allowed(&self, verb: &str, subresource: Option<&str>) -> Result<bool, ApiError> {
        let Question { user, user_namespace, config_map, .. } = &self.question;
        let spec = SubjectAccessReviewSpec {
            user: Some(user.clone()),
            // A review knows only the groups that it is told.
            groups: Some(vec![
                "system:authenticated".into(),
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{user_namespace}"),
            ]),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(verb.into()),
                version: Some("v1".into()),
                resource: Some("configmaps".into()),
                subresource: subresource.map(Into::into),
                namespace: Some(config_map.namespace.clone()),
                name: config_map.name().map(String::from),
                ..Default::default()
            }),
            ..Default::default()
        };
        let review =
            timed(self.api.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() })).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
