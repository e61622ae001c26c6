//! Joins the nodes' reports and a namespace's pods into one row for each volume.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use crate::cluster::{CsiPod, CsiVolume};
use crate::content::report::{Group, LoadState, Report, VolumeName, VolumeState};
use crate::content::{Origin, Problem, ProblemReason, Selector};
use crate::volume::{Attributes, Context, Dialect};

/// The field names are those of the JSON, and never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Consumer {
    /// As `namespace/name`. This is empty in a row that stands for volumes which a report had no room for.
    pub pod: String,
    pub volume: String,
    pub node: String,
    pub config_map: String,
    pub follows: bool,
    pub version: String,
    /// Whether the files hold the ConfigMap's content. `None` if that is not known.
    pub delivered: Option<bool>,
    /// What the pod's programs have made of that content. `None` if none has spoken.
    pub loaded: Option<LoadState>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Delivered,
    Loaded,
}

impl Consumer {
    pub fn is_behind(&self, goal: Goal) -> bool {
        self.follows
            && (self.delivered != Some(true) || (goal == Goal::Loaded && self.loaded < Some(LoadState::Checked)))
    }

    pub fn has_rejected(&self) -> bool {
        self.loaded == Some(LoadState::Rejected)
    }

    /// Takes what a report says of the volume. `version` is the ConfigMap's, if that is known.
    pub fn note_state(&mut self, state: &VolumeState, version: Option<&str>) {
        self.version.clone_from(&state.version);
        self.delivered = version.map(|version| state.holds(version));
        self.loaded = state.loaded.map(|loaded| match version {
            Some(version) if !state.holds(version) => LoadState::Pending,
            // The programs have had that version, and are yet to take a later one.
            Some(version) if loaded < LoadState::Checked && state.has_loaded(version) => LoadState::Loaded,
            _ => loaded,
        });
        self.problem.clone_from(&state.problem);
    }

    pub fn is_unreported(&self) -> bool {
        self.problem.as_ref().is_some_and(|problem| problem.reason == ProblemReason::NotReported)
    }

    /// A volume as its pod's spec has it, with nothing known of its files.
    pub fn unreported(pod: &CsiPod, volume: &str, state: &VolumeState, namespace: &str) -> Self {
        let advice = "its node's report lacks it; if that lasts, see the log of the node's driver";
        Self {
            pod: format!("{}/{}", pod.namespace, pod.name),
            volume: volume.into(),
            node: pod.node.clone(),
            config_map: origin_name(state, namespace),
            follows: state.follows,
            problem: Some(Problem::new(ProblemReason::NotReported, advice)),
            ..Self::default()
        }
    }
}

/// One version of a ConfigMap.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub namespace: String,
    pub name: String,
    pub version: String,
    pub labels: BTreeMap<String, String>,
}

impl Target {
    fn is_used_by(&self, state: &VolumeState) -> bool {
        let selector = state.selector.clone().map(Selector::try_from);
        match selector {
            None => state.config_map.as_ref() == Some(&self.name),
            Some(Ok(selector)) => selector.matches(|label| self.labels.get(label).map(String::as_str)),
            // A later release may know more forms. Waiting for too many volumes is the safe mistake.
            Some(Err(_)) => true,
        }
    }
}

fn origin_name(state: &VolumeState, namespace: &str) -> String {
    match &state.selector {
        Some(selector) => format!("{namespace}/{{{selector}}}"),
        None => format!("{namespace}/{}", state.config_map.as_deref().unwrap_or_default()),
    }
}

/// What a volume of this pod asks for. `None` if it is another driver's, or could not be mounted.
pub fn origin_of(pod: &CsiPod, volume: &CsiVolume) -> Option<(Origin, VolumeState)> {
    let (dialect, read_only) = (Dialect::named(&volume.driver)?, volume.read_only);
    let context = Context { dialect, pod_namespace: &pod.namespace, read_only, max_size_limit: u64::MAX };
    let options = Attributes::parse(&volume.attributes, &context).ok()?.options;
    let state = VolumeState::new(&options.config_map, options.follows, String::new(), None);
    Some((options.config_map, state))
}

/// `reports` are by node. `pods` are those of the ConfigMap's own namespace, and bring to light a node whose report is
/// missing.
pub fn consumers<'r, 'p>(
    target: &Target,
    reports: impl Iterator<Item = (&'r String, &'r Report)>,
    pods: impl Iterator<Item = &'p CsiPod>,
) -> Vec<Consumer> {
    let (mut all, mut nodes_with_unlisted) = (Vec::new(), HashSet::new());
    for (node, report) in reports {
        if report.incomplete {
            let cause = "the node is mounting many of this namespace's ConfigMaps, or has too many to report; if that lasts, use fewer";
            let problem = Some(Problem::new(ProblemReason::NotReported, cause));
            all.push(Consumer { node: node.clone(), follows: true, problem, ..Consumer::default() });
        }
        for group in report.groups.iter().filter(|group| target.is_used_by(&group.state)) {
            all.extend(rows(target, node, group));
            if group.unlisted > 0 {
                nodes_with_unlisted.insert(node);
            }
        }
    }
    let listed: HashSet<_> = all.iter().map(|row| (&row.pod, &row.volume, &row.node)).collect();
    let mut unreported = Vec::new();
    for pod in pods.filter(|pod| pod.is_running && !nodes_with_unlisted.contains(&pod.node)) {
        for volume in &pod.volumes {
            let Some((origin, state)) = origin_of(pod, volume) else { continue };
            let row = Consumer::unreported(pod, &volume.name, &state, &origin.namespace);
            let is_listed = listed.contains(&(&row.pod, &row.volume, &row.node));
            if origin.namespace == target.namespace && target.is_used_by(&state) && !is_listed {
                unreported.push(row);
            }
        }
    }
    all.extend(unreported);
    all.sort_by(|a, b| (&a.pod, &a.volume, &a.node).cmp(&(&b.pod, &b.volume, &b.node)));
    all
}

fn rows(target: &Target, node: &str, Group { state, volumes, unlisted }: &Group) -> Vec<Consumer> {
    let (config_map, follows) = (origin_name(state, &target.namespace), state.follows);
    let mut common = Consumer { node: node.into(), config_map, follows, ..Consumer::default() };
    common.note_state(state, Some(&target.version));
    let row = |pod, volume| Consumer { pod, volume, ..common.clone() };
    let named =
        volumes.iter().map(|VolumeName { namespace, pod, name }| row(format!("{namespace}/{pod}"), name.clone()));
    named.chain((*unlisted > 0).then(|| row(String::new(), format!("({unlisted} more)")))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn pod(name: &str, attributes: Json) -> CsiPod {
        let attributes = serde_json::from_value(attributes).unwrap();
        let volumes = vec![CsiVolume { name: "v".into(), driver: "csi-cm".into(), read_only: false, attributes }];
        CsiPod {
            namespace: "n".into(),
            name: name.into(),
            node: "a".into(),
            is_running: true,
            volumes,
            ..CsiPod::default()
        }
    }

    /// The pods that a wait for version 10 of `n/c` is held up by.
    fn waited_for(report: Json, pods: &[CsiPod]) -> Vec<String> {
        pods_that(|consumer| consumer.is_behind(Goal::Delivered), report, pods)
    }

    fn pods_that(counts: fn(&Consumer) -> bool, report: Json, pods: &[CsiPod]) -> Vec<String> {
        let labels = [("app".into(), "shop".into())].into();
        let target = Target { namespace: "n".into(), name: "c".into(), version: "10".into(), labels };
        let (node, report) = ("a".to_owned(), serde_json::from_value(report).unwrap());
        let all = consumers(&target, [(&node, &report)].into_iter(), pods.iter());
        all.into_iter().filter(counts).map(|consumer| consumer.pod).collect()
    }

    fn group(pod: &str, origin: (&str, &str), follows: bool, version: &str) -> Json {
        json!({origin.0: origin.1, "follows": follows, "version": version, "volumes": [{"namespace": "n", "pod": pod, "name": "v"}]})
    }

    #[test]
    fn only_followers_by_name_or_selector_with_an_older_version_are_waited_for() {
        let named = ("configMap", "c");
        let groups = [
            group("behind", named, true, "9"),
            group("current", named, true, "10"),
            group("ahead", named, true, "100"),
            group("before-it-existed", named, true, ""),
            group("snapshot", named, false, "9"),
            group("other", ("configMap", "d"), true, "9"),
            group("selects", ("selector", "app=shop"), true, "9"),
            group("selects-others", ("selector", "app!=shop"), true, "9"),
        ];
        assert_eq!(waited_for(json!({"groups": groups}), &[]), ["n/before-it-existed", "n/behind", "n/selects"]);
    }

    #[test]
    fn only_a_word_on_the_content_as_of_the_call_or_later_ends_a_wait_for_loading() {
        let groups = [
            ("loaded", "10", Some("loaded"), "10"),
            ("checked", "11", Some("notified+checked"), "11"),
            ("moving-on", "11", Some("pending"), "10"),
            ("notified", "10", Some("notified"), "9"),
            ("old-loaded", "9", Some("loaded"), "9"),
            ("old-rejected", "9", Some("rejected"), ""),
            ("pending", "10", Some("pending"), "9"),
            ("rejected", "10", Some("rejected"), ""),
            ("silent", "10", None, ""),
        ]
        .map(|(pod, version, loaded, loaded_version)| {
            let mut group = group(pod, ("configMap", "c"), true, version);
            (group["loaded"], group["loadedVersion"]) = (json!(loaded), json!(loaded_version));
            group
        });
        let behind = pods_that(|consumer| consumer.is_behind(Goal::Loaded), json!({"groups": groups}), &[]);
        assert_eq!(behind, ["n/notified", "n/old-loaded", "n/old-rejected", "n/pending", "n/rejected", "n/silent"]);
        assert_eq!(pods_that(Consumer::has_rejected, json!({"groups": groups}), &[]), ["n/rejected"]);
    }

    #[test]
    fn a_running_follower_that_no_report_lists_is_waited_for() {
        let follows = json!({"configMap": "c", "keepCurrentAlways": "true"});
        let pods = [
            pod("listed", follows.clone()),
            pod("missing", follows.clone()),
            CsiPod { is_running: false, ..pod("pending", follows) },
            pod("snapshot", json!({"configMap": "c"})),
            pod("foreign", json!({"configMap": "c", "namespace": "m", "keepCurrentAlways": "true"})),
        ];
        assert_eq!(
            waited_for(json!({"groups": [group("listed", ("configMap", "c"), true, "10")]}), &pods),
            ["n/missing"]
        );
    }

    #[test]
    fn what_a_report_has_no_room_for_is_judged_by_its_group_or_else_not_taken_for_current() {
        let pods = [pod("p", json!({"configMap": "c", "keepCurrentAlways": "true"}))];
        let unlisted =
            |version| json!({"groups": [{"configMap": "c", "follows": true, "version": version, "unlisted": 7}]});
        assert_eq!([waited_for(unlisted("10"), &pods).len(), waited_for(unlisted("9"), &pods).len()], [0, 1]);
        assert_eq!(waited_for(json!({"incomplete": true}), &[]).len(), 1);
    }
}
