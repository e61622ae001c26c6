//! What one node says of the volumes that use the ConfigMaps of one namespace: the `status` of a NodeReport.
//!
//! The fields' stored names never change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::content_note::{ContentNote, HeldRevision};
use super::metadata::is_default;
use super::{CustomResource, Metadata};
use crate::model::{Choice, Origin, PodUid, Problem, ProblemReason, ResourceVersion, or_empty};

/// Groups may take this much JSON, and the names of their volumes as much again. etcd takes 1.5 MiB.
const HALF_OF_LARGEST: usize = 384 << 10;
/// Pods write these texts, and must not crowd other volumes' groups out with them.
const ROOM_FOR_ERRORS: usize = 32 << 10;
/// The members of snapshots must not crowd out the volumes that follow.
const ROOM_FOR_MEMBERS: usize = 32 << 10;

/// A label of a report whose `committing` is not empty. Its value is `true`.
pub const COMMITS_LABEL: &str = "csi-cm/commits";
const MOST_COMMITTING: usize = 250;
const ALL_CONFIG_MAPS: &str = "*";

/// What the node of this name holds of this namespace's ConfigMaps. Read it with `csi-cm status`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct NodeReport {
    pub metadata: Metadata,
    pub status: Report,
}

impl CustomResource for NodeReport {
    const KIND: &str = "NodeReport";
    const PLURAL: &str = "nodereports";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Report {
    pub groups: Vec<Group>,
    /// Groups may be missing, for lack of room or while many are mounted, so nothing of this node can be taken for current.
    #[serde(skip_serializing_if = "is_default")]
    pub incomplete: bool,
    /// When the node's kubelet last restarted, in seconds since 1970, if the driver has seen that. Pods lose their
    /// readiness then, through no fault of their config.
    #[serde(rename = "kubeletRestartedAt", skip_serializing_if = "is_default")]
    pub kubelet_restarted_at: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub committing: Committing,
}

/// The ConfigMaps to which the node may still commit, also for pods that have ended. `*` stands for many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(transparent))]
pub struct Committing(#[cfg_attr(test, schemars(with = "Vec<String>"))] BTreeSet<String>);

impl Committing {
    pub fn of(config_maps: impl IntoIterator<Item = String>) -> Self {
        let names = BTreeSet::from_iter(config_maps);
        Self(if names.len() > MOST_COMMITTING { [ALL_CONFIG_MAPS.into()].into() } else { names })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Empty if they are too many to name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|name| *name != ALL_CONFIG_MAPS)
    }

    pub fn may_have(&self, config_map: &str) -> bool {
        self.0.contains(config_map) || self.0.contains(ALL_CONFIG_MAPS)
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|name| 64 + name.len()).sum()
    }
}

/// Volumes that are in the same state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Group {
    #[serde(flatten)]
    pub state: VolumeState,
    pub volumes: Vec<VolumeName>,
    /// How many further volumes are left out for lack of room.
    #[serde(skip_serializing_if = "is_default")]
    pub unlisted: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeState {
    /// Either this or `selector` is set.
    #[serde(skip_serializing_if = "is_default")]
    pub config_map: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub selector: Option<String>,
    /// For a snapshot: the ConfigMaps that the selector matched when it was taken.
    #[serde(skip_serializing_if = "is_default")]
    pub members: Vec<String>,
    pub follows: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub commits: bool,
    /// The files hold the content of this `resourceVersion`, or of a newer one.
    #[serde(with = "or_empty")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub version: Option<ResourceVersion>,
    /// What they hold of each ConfigMap that has stages, by its name. That can be older than `version`.
    #[serde(skip_serializing_if = "is_default")]
    pub revisions: BTreeMap<String, HeldRevision>,
    #[serde(skip_serializing_if = "is_default")]
    pub problem: Option<Problem>,
    /// What the pods' programs have made of that content, if one has spoken.
    #[serde(skip_serializing_if = "is_default")]
    pub loaded: Option<LoadState>,
    /// Every program that has spoken has loaded the content of this `resourceVersion`, or of a newer one.
    #[serde(skip_serializing_if = "is_default")]
    pub loaded_version: Option<ResourceVersion>,
    /// Whether a file that the last update changed has been opened since. `None` if no update has changed a file.
    #[serde(skip_serializing_if = "is_default")]
    pub read: Option<bool>,
    /// The pods have opened files again after their start, so they are likely to meet the next change too.
    #[serde(skip_serializing_if = "is_default")]
    pub rereads: bool,
}

/// What a volume's programs have made of the content that its files hold, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoadState {
    Rejected,
    /// A program has spoken only of other content.
    Pending,
    Notified,
    #[serde(rename = "notified+checked")]
    Checked,
    Loaded,
}

impl LoadState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Pending => "pending",
            Self::Notified => "notified",
            Self::Checked => "notified+checked",
            Self::Loaded => "loaded",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct VolumeName {
    pub namespace: String,
    pub pod: String,
    pub name: String,
    /// The id of its shared copy, if stages apply to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub copy: Option<String>,
    /// The start of the pod's UID, if stages apply to it. It tells the pod from an earlier one of its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<String>,
}

impl VolumeName {
    pub fn short_uid(uid: &PodUid) -> String {
        uid.to_string().chars().take(8).collect()
    }
}

impl VolumeState {
    pub fn new(origin: &Origin, follows: bool, version: Option<ResourceVersion>, problem: Option<Problem>) -> Self {
        let (config_map, selector) = match &origin.choice {
            Choice::Name(name) => (Some(name.clone()), None),
            Choice::Selector(selector) => (None, Some(selector.to_string())),
        };
        Self { config_map, selector, follows, version, problem, ..Self::default() }
    }

    pub fn with_note(self, note: ContentNote) -> Self {
        Self { revisions: note.0, ..self }
    }

    pub fn has_same_origin(&self, other: &Self) -> bool {
        self.config_map == other.config_map && self.selector == other.selector
    }

    /// Without a name, this asks of all its ConfigMaps.
    pub fn holds(&self, config_map: Option<&str>, version: ResourceVersion) -> bool {
        let mut held = self.revisions.iter().filter(|(name, _)| config_map.is_none_or(|asked| asked == *name));
        Some(version) <= self.version
            && held.all(|(_, held)| version <= held.version || (config_map.is_none() && held.id == held.newest))
    }

    pub fn has_loaded(&self, version: ResourceVersion) -> bool {
        Some(version) <= self.loaded_version
    }
}

impl Report {
    pub fn of(volumes: impl IntoIterator<Item = (VolumeState, VolumeName)>) -> Self {
        let mut by_state = BTreeMap::<_, Vec<_>>::new();
        let mut told = BTreeSet::new();
        let mut room_for_errors = Room(HALF_OF_LARGEST - ROOM_FOR_ERRORS);
        let mut room_for_members = Room(HALF_OF_LARGEST - ROOM_FOR_MEMBERS);
        for (mut state, name) in volumes {
            if !state.members.is_empty() && !by_state.contains_key(&state) && !room_for_members.take(&state.members) {
                state.members.clear();
            }
            let rejection = state.problem.as_mut().filter(|problem| problem.reason == ProblemReason::Rejected);
            if let Some(Problem { message, .. }) = rejection.filter(|problem| !told.contains(&problem.message)) {
                let fits = room_for_errors.take(message);
                if fits {
                    told.insert(message.clone());
                } else {
                    *message = "the report has no room for the error; see the pod's events".into();
                }
            }
            by_state.entry(state).or_default().push(name);
        }
        let mut report = Self::default();
        let mut room_for_groups = Room::default();
        let mut room_for_names = Room::default();
        for (state, mut volumes) in by_state {
            let fits = room_for_groups.take(&state);
            if !fits {
                report.incomplete = true;
                break;
            }
            let count = volumes.len();
            volumes.sort();
            volumes.retain(|name| room_for_names.take(name));
            report.groups.push(Group { state, unlisted: count - volumes.len(), volumes });
        }
        report
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether this report holds up every wait for a version that a following volume in this state lacks.
    pub fn covers(&self, volume: &VolumeState) -> bool {
        let is_as_old =
            |state: &VolumeState| state.follows && state.has_same_origin(volume) && state.version <= volume.version;
        self.incomplete || self.groups.iter().any(|group| is_as_old(&group.state))
    }
}

/// The bytes of JSON that one half of a report has used.
#[derive(Default)]
struct Room(usize);

impl Room {
    /// Returns whether the value fits.
    fn take(&mut self, value: &impl Serialize) -> bool {
        self.0 += serde_json::to_vec(value).map_or(0, |json| json.len());
        self.0 <= HALF_OF_LARGEST
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_members_of_snapshots_take_only_their_own_room() {
        let snapshot = |version| {
            let members = vec!["m".repeat(250); 100];
            let state = VolumeState { members, version: Some(ResourceVersion(version)), ..VolumeState::default() };
            (state, VolumeName { namespace: "n".into(), pod: "p".into(), name: "v".into(), copy: None, uid: None })
        };
        let report = Report::of([1].into_iter().chain(1..100).map(snapshot));
        let with_members = report.groups.iter().filter(|group| !group.state.members.is_empty());
        assert_eq!(Vec::from_iter(with_members.map(|group| group.volumes.len())), [2]);
        assert!(!report.incomplete);
    }

    fn follower(config_map: &str, version: &str) -> VolumeState {
        VolumeState::new(&Origin::named("platform", config_map), true, version.parse().ok(), None)
    }

    fn pod(name: impl ToString) -> VolumeName {
        VolumeName { namespace: "shop".into(), pod: name.to_string(), name: "v".into(), copy: None, uid: None }
    }

    #[test]
    fn volumes_in_one_state_make_one_group_in_the_stored_form() {
        let full = VolumeState { problem: Some(Problem::new(ProblemReason::VolumeFull, "full")), ..follower("c", "6") };
        let report = Report::of([(follower("c", "7"), pod("b")), (full, pod("c")), (follower("c", "7"), pod("a"))]);
        let name = |pod| json!({"namespace": "shop", "pod": pod, "name": "v"});
        let stored = json!({"groups": [
            {"configMap": "c", "follows": true, "version": "6", "volumes": [name("c")],
                "problem": {"reason": "VolumeFull", "message": "full"}},
            {"configMap": "c", "follows": true, "version": "7", "volumes": [name("a"), name("b")]},
        ]});
        assert_eq!(serde_json::to_value(&report).unwrap(), stored);
        assert_eq!(serde_json::from_value::<Report>(stored).unwrap(), report);
    }

    #[test]
    fn the_charts_schema_is_that_of_the_type_and_takes_what_was_stored() {
        crate::api::schema::check::<NodeReport>();
    }

    #[test]
    fn a_later_releases_fields_and_reasons_can_be_read() {
        let stored = json!({"new": 1, "groups": [{"new": 1, "problem": {"reason": "New", "message": "m"}}]});
        let report: Report = serde_json::from_value(stored).unwrap();
        assert_eq!(report.groups[0].state.problem, Some(Problem::new(ProblemReason::Other, "m")));
    }

    #[test]
    fn only_a_follower_of_the_same_origin_that_is_no_newer_covers_a_new_volume() {
        let covers = |listed| Report::of([(listed, pod("a"))]).covers(&follower("c", "10"));
        assert_eq!([follower("c", "10"), follower("c", "9")].map(covers), [true; 2]);
        let snapshot = VolumeState { follows: false, ..follower("c", "9") };
        assert_eq!([follower("c", "11"), follower("other", "9"), snapshot].map(covers), [false; 3]);
    }

    #[test]
    fn programs_errors_cannot_make_a_report_incomplete() {
        let problem = |n: usize| Some(Problem::new(ProblemReason::Rejected, &format!("{n:0>1000}")));
        let report = Report::of((0..2000).map(|n| (VolumeState { problem: problem(n), ..follower("c", "1") }, pod(n))));
        assert_eq!((report.incomplete, report.groups.len()), (false, 33));
    }

    #[test]
    fn a_report_stays_below_a_mebibyte_and_admits_what_it_leaves_out() {
        let long = |n: usize| format!("{n:0>253}");
        let many_pods = Report::of((0..10_000).map(|n| (follower(["a", "b"][n % 2], "1"), pod(long(n)))));
        let counts: Vec<_> = many_pods.groups.iter().map(|group| group.volumes.len() + group.unlisted).collect();
        assert_eq!((counts, many_pods.incomplete), (vec![5000, 5000], false));
        let many_groups = Report::of((0..20_000).map(|n| (follower(&n.to_string(), "1"), pod(long(n)))));
        assert!(many_groups.incomplete && many_groups.covers(&follower("unlisted", "1")));
        for report in [many_pods, many_groups] {
            assert!(serde_json::to_vec(&report).unwrap().len() < 1 << 20);
        }
    }
}
