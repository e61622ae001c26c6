//! The release's feed and its source, on a paused clock. The tests write what a controller would, in the stored form.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::StagedControlPlane;
use crate::access::Authorization;
use crate::api::VolumeState;
use crate::client::fake::{FakeApiServer, Fault};
use crate::feed::KubeControlPlane;
use crate::feed::testing::{FeedReader, edit};
use crate::model::testing::{snapshot, value};
use crate::model::{ALL_NAMESPACES, Choice, ContentId, Origin, ResourceVersion};
use crate::release::assignment::{Assignment, ConfigAssignment};
use crate::release::store::{ConfigRelease, metadata_of};
use crate::release::stored_content::encode_content;
use crate::support::now;

/// The fake server gives this to its first object.
const UID: &str = "uid-1";

fn id(text: &str) -> ContentId {
    ContentId::of(UID, [("k", value(text).digest())])
}

struct StagedNode {
    server: FakeApiServer,
    control_plane: StagedControlPlane,
    revisions: Vec<Json>,
    more_status: Json,
    is_assignment_late: bool,
}

fn control_plane(server: &FakeApiServer) -> StagedControlPlane {
    let cluster = server.cluster();
    StagedControlPlane::new(KubeControlPlane::new(cluster.clone(), Authorization::Rbac), cluster)
}

fn held_number(reader: &FeedReader) -> Option<u64> {
    let state = VolumeState::default().with_note(reader.feed.view().terms().note.clone());
    state.revisions.values().next()?.number
}

impl StagedNode {
    /// The ConfigMap has stages and the content "good", and no release yet.
    fn new() -> Self {
        let server = FakeApiServer::default();
        let node = Self {
            control_plane: control_plane(&server),
            server,
            revisions: Vec::new(),
            more_status: json!({}),
            is_assignment_late: false,
        };
        node.edit("good");
        node
    }

    fn with_release() -> Self {
        let mut node = Self::new();
        node.take_up("good", ResourceVersion(1), "Complete");
        node
    }

    fn edit(&self, text: &str) -> ResourceVersion {
        edit(&self.server, text, json!({"csi-cm/stages": "1"}))
    }

    fn take_up(&mut self, text: &str, version: ResourceVersion, outcome: &str) {
        let content = encode_content(&snapshot(&[("k", text)]), &Default::default());
        let metadata = json!({"namespace": "owner", "name": format!("c.{UID}.{version}")});
        self.server.put("configrevisions", json!({"metadata": metadata, "content": content}));
        self.revisions.push(
            json!({"number": self.revisions.len() + 1, "id": id(text), "version": version, "labels": {"app": "a"}}),
        );
        self.decide(outcome);
    }

    /// While a revision is being released, the pod `canary` has its turn.
    fn decide(&mut self, outcome: &str) {
        self.revisions.last_mut().unwrap()["outcome"] = outcome.into();
        let good = self.revisions.iter().rposition(|revision| revision["outcome"] == "Complete").unwrap() + 1;
        let progress =
            (good < self.revisions.len()).then(|| json!({"stage": 1, "stages": 2, "pods": [{"uid": "canary"}]}));
        let mut status = json!({"configMapUid": UID, "staged": true, "good": good, "revisions": self.revisions, "progress": progress});
        status["configMapVersion"] = self.revisions.last().unwrap()["version"].clone();
        json_patch::merge(&mut status, &self.more_status);
        let metadata = metadata_of("c", &serde_json::from_value(status.clone()).unwrap(), None);
        let mut object = json!({"metadata": metadata, "status": status});
        object["metadata"]["namespace"] = "owner".into();
        let release: ConfigRelease = serde_json::from_value(self.server.put("configreleases", object)).unwrap();
        if !self.is_assignment_late {
            self.assign(ConfigAssignment::new("c", &release.metadata.uid, Assignment::of(&release.status), None));
        }
    }

    fn assign(&self, assignment: ConfigAssignment) {
        let mut assignment = json!(assignment);
        assignment["metadata"]["namespace"] = "owner".into();
        self.server.put("configassignments", assignment);
    }

    /// Puts a revision on trial that has the good content, and differs in this.
    fn take_up_other(&mut self, difference: Json) {
        self.take_up(
            "good",
            self.server.put("other", json!({}))["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap(),
            "Releasing",
        );
        json_patch::merge(self.revisions.last_mut().unwrap(), &difference);
        self.decide("Releasing");
    }

    /// Writes the ConfigMap without its annotations.
    fn replace(&self, text: &str) -> ResourceVersion {
        edit(&self.server, text, json!({}))
    }

    fn label(&self, value: &str) {
        let mut config_map = self.server.get("configmaps", "owner", "c").unwrap();
        config_map["metadata"]["labels"]["app"] = value.into();
        self.server.put("configmaps", config_map);
    }

    /// The driver's next process, or another node's.
    fn restart(&mut self) {
        self.control_plane = control_plane(&self.server);
    }

    fn optional(&self, pod: &str) -> FeedReader {
        FeedReader::optional(&self.control_plane, &format!("owner/{pod}"), &Origin::named("owner", "c"))
    }

    fn selecting(&self, pod: &str, namespace: &str, selector: &str) -> FeedReader {
        let origin =
            Origin { namespace: namespace.into(), choice: Choice::Selector(selector.to_owned().try_into().unwrap()) };
        FeedReader::new(&self.control_plane, &format!("owner/{pod}"), &origin, false)
    }

    fn reader(&self, pod: &str) -> FeedReader {
        FeedReader::new(&self.control_plane, &format!("owner/{pod}"), &Origin::named("owner", "c"), false)
    }

    async fn started(&self, pod: &str) -> FeedReader {
        let mut reader = self.reader(pod);
        assert_eq!(reader.settle().await, "good");
        reader
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_is_held_until_the_release_gives_it_to_the_pod() {
    let mut node = StagedNode::with_release();
    let mut canary = node.started("canary").await;
    let mut other = node.started("other").await;
    let version = node.edit("new");
    assert_eq!(canary.follow(1).await, ["good"]);
    node.take_up("new", version, "Releasing");
    assert_eq!(canary.follow(1).await, ["good", "new"]);
    assert_eq!(other.follow(60).await, ["good"]);
    // The report must not claim the edit, and a volume that is mounted now does not start with it, even the canary's.
    assert_eq!(other.feed.view().version(other.feed.version()), Some(ResourceVersion(1)));
    assert_eq!(other.feed.view().terms().note.held_back_at(), Some(ResourceVersion(1)));
    assert_eq!(node.reader("canary").first_read().await, "good");
    let mut committing = FeedReader::new(&node.control_plane, "owner/other", &Origin::named("owner", "c"), true);
    assert_eq!(committing.settle().await, "new");

    node.decide("Complete");
    assert_eq!(other.follow(1).await, ["good", "new"]);
    assert_eq!(other.feed.view().terms().note.held_back_at(), None);
    assert_eq!(["watch configassignments", "watch configreleases"].map(|it| node.server.requests(it).len()), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_edit_is_taken_back_without_a_read() {
    let mut node = StagedNode::with_release();
    node.take_up("bad", node.edit("bad"), "Releasing");
    let mut canary = node.reader("canary");
    assert_eq!(canary.settle().await, "bad");
    node.server.fail("get configrevisions", [Fault::Status(500); 100]);
    node.decide("Failed");
    assert_eq!(canary.follow(1).await, ["bad", "good"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_controller_is_named_after_five_seconds_and_a_full_promotion_needs_none() {
    let node = StagedNode::with_release();
    let mut reader = node.started("other").await;
    let version = node.edit("new");
    assert_eq!(reader.follow(4).await, ["good"]);
    assert_eq!(reader.follow(2).await, ["good", "good late"]);
    let events = node.server.all("events");
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["reason"])), ["ChangeHeldBack"]);

    let promotion = format!("{},{version},all", id("new"));
    edit(&node.server, "new", json!({"csi-cm/stages": "1", "csi-cm/promoted": promotion}));
    assert_eq!(reader.follow(1).await, ["good late", "new"]);
}

#[tokio::test(start_paused = true)]
async fn the_controller_is_not_late_when_its_news_comes_before_the_edits() {
    let mut node = StagedNode::with_release();
    let mut reader = node.started("other").await;
    node.take_up("new", ResourceVersion(100), "Releasing");
    assert_eq!(reader.follow(60).await, ["good"]);
    assert!(node.server.all("events").is_empty());
}

#[tokio::test(start_paused = true)]
async fn without_a_release_a_volume_waits_and_one_of_all_namespaces_keeps_only_that_namespace() {
    let mut node = StagedNode::new();
    let choice = Choice::Selector("app=a".to_owned().try_into().unwrap());
    let mut of_all =
        FeedReader::new(&node.control_plane, "n/p", &Origin { namespace: ALL_NAMESPACES.into(), choice }, false);
    let mut named = node.reader("other");
    assert_eq!([named.settle().await, of_all.settle().await], ["good undecided", "good kept"]);
    node.take_up("good", ResourceVersion(1), "Complete");
    assert_eq!([named.settle().await, of_all.settle().await], ["good", "good"]);
}

#[tokio::test(start_paused = true)]
async fn an_immutable_config_map_is_final_only_with_its_latest_content() {
    let mut node = StagedNode::with_release();
    let version = node.edit("new");
    let mut frozen = node.server.get("configmaps", "owner", "c").unwrap();
    frozen["immutable"] = true.into();
    node.server.put("configmaps", frozen);
    node.take_up("new", version, "Releasing");
    let mut reader = node.started("other").await;
    assert!(!reader.feed.view().snapshot().unwrap().immutable);
    node.decide("Complete");
    assert_eq!(reader.settle().await, "new");
    assert!(reader.feed.view().snapshot().unwrap().immutable);
}

#[tokio::test(start_paused = true)]
async fn config_maps_without_stages_cost_two_lists_and_one_watch_for_their_namespace() {
    let node = StagedNode::new();
    edit(&node.server, "plain", json!({"csi-cm/history": "10"}));
    for _ in 0..5 {
        assert_eq!(node.reader("snapshot").first_read().await, "plain");
        assert_eq!(node.selecting("snapshot", "owner", "app=a").first_read().await, "plain");
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
    let mut reader = node.reader("other");
    assert_eq!(reader.settle().await, "plain");
    assert!(reader.feed.view().terms().note.is_empty());
    let requests = ["list configreleases", "list configassignments", "watch configassignments"];
    assert_eq!(requests.map(|it| node.server.requests(it).len()), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_release_that_has_no_assignment_yet_holds_its_failed_content_back() {
    let mut node = StagedNode::with_release();
    let version = node.replace("bad");
    node.take_up("bad", version, "Failed");
    node.server.delete("configassignments", "owner", "c");
    assert_eq!(node.reader("new").first_read().await, "good");
    let mut canary = node.started("canary").await;
    assert_eq!(canary.feed.view().terms().witnesses, None);
    node.decide("Releasing");
    assert_eq!(canary.settle().await, "bad");
    assert_eq!(canary.feed.view().terms().witnesses, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_list_of_releases_lets_no_pod_start_on_failed_content() {
    let mut node = StagedNode::with_release();
    let version = node.replace("bad");
    node.take_up("bad", version, "Failed");
    node.server.fail("list configreleases", [Fault::Throttled(8); 10]);
    assert_eq!(node.reader("new").first_read().await, "good");
}

#[tokio::test(start_paused = true)]
async fn pods_start_where_releases_cannot_be_listed() {
    for (code, most_seconds) in [(404, 0), (403, 8), (500, 20)] {
        let node = StagedNode::new();
        node.replace("plain");
        node.server.fail("list configreleases", [Fault::Status(code); 1000]);
        let started = now();
        assert_eq!(node.reader("first").first_read().await, "plain");
        assert_eq!(node.reader("second").first_read().await, "plain");
        assert!((now() - started).as_secs() <= most_seconds, "{code}");
        assert_eq!(node.reader("second").settle().await, "plain");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_drops_the_annotations_is_held_also_for_new_volumes_and_after_a_restart() {
    for is_forced in [false, true] {
        let mut node = StagedNode::with_release();
        let mut readers = [node.reader("other"), node.optional("other"), node.selecting("other", "owner", "app=a")];
        for reader in &mut readers {
            assert_eq!(reader.settle().await, "good");
        }
        if is_forced {
            node.server.delete("configmaps", "owner", "c");
            for reader in &mut readers {
                assert!(reader.follow(1).await.iter().all(|view| view.starts_with("good")));
            }
        }
        node.replace("bad");
        for reader in &mut readers {
            assert!(reader.follow(1).await.iter().all(|view| view.starts_with("good")));
        }
        for namespace in ["owner", ALL_NAMESPACES] {
            node.restart();
            node.server.fail("list configreleases", [Fault::Status(500)]);
            assert_eq!(node.selecting("new", namespace, "app=a").first_read().await, "good");
        }
        node.restart();
        assert_eq!(node.reader("new").first_read().await, "good");
        node.restart();
        node.server.fail("list configreleases", [Fault::Status(500)]);
        let views = node.reader("other").follow(4).await;
        assert!(!views.contains(&"bad".into()) && views.ends_with(&["good".into()]), "{views:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn removing_the_annotation_alone_delivers_without_the_controller() {
    // The node has seen the content with the annotation.
    let mut node = StagedNode::with_release();
    let mut reader = node.started("other").await;
    let version = node.edit("new");
    assert_eq!(reader.settle().await, "good");
    node.replace("new");
    assert_eq!(reader.follow(60).await, ["good", "new"]);
    assert!(node.server.all("events").is_empty());

    // Another node goes by the release.
    node.take_up("new", version, "Releasing");
    node.restart();
    assert_eq!(node.reader("new").first_read().await, "new");
    node.more_status = json!({"lacksAnnotation": true});
    node.decide("Releasing");
    node.restart();
    assert_eq!(node.reader("new").first_read().await, "good");
}

#[tokio::test(start_paused = true)]
async fn news_that_the_annotation_is_back_does_not_pass_for_its_removal() {
    let mut node = StagedNode::with_release();
    let mut reader = node.started("other").await;
    node.more_status = json!({"configMapVersion": "100"});
    node.take_up("bad", node.replace("bad"), "Releasing");
    assert_eq!(reader.follow(1).await, ["good"]);
}

#[tokio::test(start_paused = true)]
async fn removing_the_annotation_never_delivers_a_failed_value() {
    let mut node = StagedNode::with_release();
    let mut reader = node.started("other").await;
    let change = json!({"keys": ["k"], "digest": ContentId::of("", [("k", value("bad").digest())])});
    node.more_status = json!({"failures": [{"revision": 2, "change": change}]});
    node.take_up("bad", node.edit("bad"), "Failed");
    node.replace("bad");
    assert_eq!(reader.follow(1).await, ["good"]);
    // Nor with another key beside it, in a content that the controller has never seen.
    for annotations in [json!({"csi-cm/stages": "1"}), json!({})] {
        let metadata = json!({"namespace": "owner", "name": "c", "annotations": annotations});
        node.server.put("configmaps", json!({"metadata": metadata, "data": {"k": "bad", "other": "1"}}));
        assert_eq!(reader.follow(1).await, ["good"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_takes_an_edit_back_at_once_and_the_files_of_optional_volumes_by_stages() {
    let mut node = StagedNode::with_release();
    node.take_up("new", node.edit("new"), "Releasing");
    let mut canaries = [node.reader("canary"), node.optional("canary"), node.selecting("canary", "owner", "app=a")];
    let mut others = [node.reader("other"), node.optional("other"), node.selecting("other", "owner", "app=a")];
    let settle = async |[a, b, c]: &mut [FeedReader; 3]| [a.settle().await, b.settle().await, c.settle().await];
    assert_eq!(settle(&mut canaries).await, ["new"; 3]);
    node.server.delete("configmaps", "owner", "c");
    assert_eq!(settle(&mut canaries).await, ["good deleted", "good", "good"]);
    assert_eq!(canaries[1].follow(10).await, ["good", "good late"]);

    node.take_up_other(json!({"isDeletion": true, "labels": null}));
    assert_eq!(settle(&mut canaries).await, ["good deleted", "", ""]);
    assert_eq!(settle(&mut others).await, ["good deleted", "good", "good"]);
    assert_eq!([&canaries[2], &others[2]].map(held_number), [Some(3), Some(1)]);
    assert!(canaries[1].feed.view().terms().is_left_out);
    assert_eq!(node.optional("new").first_read().await, "good");
    node.decide("Complete");
    assert_eq!(settle(&mut others).await, ["good deleted", "Missing", ""]);
    assert_eq!(node.reader("new").first_read().await, "Missing");

    // Its successor is an edit to all of them.
    node.replace("bad");
    assert_eq!(settle(&mut others).await, ["good", "", ""]);
    ["configreleases", "configassignments"].iter().for_each(|kind| node.server.delete(kind, "owner", "c"));
    assert_eq!(settle(&mut others).await, ["bad"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_change_to_what_a_selector_matches_goes_by_stages() {
    for namespace in ["owner", ALL_NAMESPACES] {
        let mut node = StagedNode::with_release();
        let volumes = [("canary", "app=a"), ("other", "app=a"), ("canary", "app=b"), ("other", "app=b")];
        let mut readers = volumes.map(|(pod, selector)| node.selecting(pod, namespace, selector));
        let settle = async |[a, b, c, d]: &mut [FeedReader; 4]| {
            <[_; 4]>::from(tokio::join!(a.settle(), b.settle(), c.settle(), d.settle()))
        };
        assert_eq!(settle(&mut readers).await, ["good", "good", "", ""]);
        node.label("b");
        assert_eq!(settle(&mut readers).await, ["good", "good", "", ""]);
        node.take_up_other(json!({"labels": {"app": "b"}}));
        assert_eq!(settle(&mut readers).await, ["", "good", "good", ""]);
        assert_eq!(readers.each_ref().map(held_number), [2, 1, 2, 1].map(Some));
        node.decide("Failed");
        assert_eq!(settle(&mut readers).await, ["good", "good", "", ""]);
        node.restart();
        assert_eq!(node.selecting("new", namespace, "app=a").first_read().await, "good");
        assert_eq!(node.selecting("new", namespace, "app=b").first_read().await, "");
        node.decide("Complete");
        assert_eq!(settle(&mut readers).await, ["", "", "good", "good"]);
    }
}

#[tokio::test(start_paused = true)]
async fn stages_go_on_after_etcd_is_restored() {
    let mut node = StagedNode::with_release();
    let mut reader = node.started("other").await;
    for text in ["lost", "also lost"] {
        node.take_up(text, node.edit(text), "Complete");
        assert_eq!(reader.settle().await, text);
    }
    node.server.restore(ResourceVersion(3));
    node.revisions.truncate(1);
    reader.follow(15).await;
    assert_eq!(reader.settle().await, "good");
    assert_eq!(reader.feed.view().version(reader.feed.version()), Some(ResourceVersion(1)));
    node.take_up("new", node.edit("new"), "Releasing");
    assert_eq!(reader.follow(60).await, ["good"]);
    node.decide("Complete");
    assert_eq!(reader.follow(1).await, ["good", "new"]);
}

#[tokio::test(start_paused = true)]
async fn the_read_of_a_revision_outlives_a_panic_and_news_does_not_shorten_its_retry_after() {
    let mut node = StagedNode::with_release();
    let mut canary = node.started("canary").await;
    let earlier = node.server.requests("get configrevisions").len();
    node.server.fail("get configrevisions", [Fault::Panic, Fault::Throttled(20)]);
    let version = node.edit("new");
    node.edit("newer");
    node.take_up("new", version, "Releasing");
    for _ in 0..24 {
        assert!(canary.settle().await.starts_with("newer undecided"));
        node.decide("Releasing");
    }
    assert_eq!(canary.follow(2).await, ["newer undecided late", "new late"]);
    assert_eq!(node.server.requests("get configrevisions").len() - earlier, 3);
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_stays_one_write_behind_is_not_late() {
    let mut node = StagedNode::with_release();
    let mut reader = node.started("other").await;
    let mut behind = node.edit("0");
    for number in 1..20 {
        let newest = node.edit(&number.to_string());
        reader.follow(1).await;
        node.take_up(&(number - 1).to_string(), behind, "Complete");
        reader.follow(1).await;
        assert!(reader.feed.view().terms().delay.is_none(), "{number}");
        behind = newest;
    }
    reader.follow(6).await;
    assert!(reader.feed.view().terms().delay.is_some(), "it has stopped");
}

impl StagedNode {
    /// Only its Namespace's default stages the ConfigMap.
    fn with_default() -> Self {
        let mut node = Self::new();
        node.more_status = json!({"defaults": {"csi-cm/stages": "1"}, "inheritsStages": true});
        node.take_up("good", node.replace("good"), "Complete");
        node
    }
}

#[tokio::test(start_paused = true)]
async fn a_default_holds_edits_back_without_the_controller_until_the_config_map_opts_out() {
    let node = StagedNode::with_default();
    let mut reader = node.started("other").await;
    // Neither a write of the same content nor the loss of an annotation of its own ends the stages.
    for (text, annotations) in [("good", json!({})), ("new", json!({"csi-cm/stages": "2"})), ("new", json!({}))] {
        edit(&node.server, text, annotations);
        assert_eq!(reader.follow(1).await, ["good"]);
    }
    edit(&node.server, "new", json!({"csi-cm/stages": "none"}));
    assert_eq!(reader.settle().await, "new");
}

#[tokio::test(start_paused = true)]
async fn a_default_holds_edits_back_from_its_placeholder_on() {
    let mut node = StagedNode::new();
    let version = node.replace("good");
    let mut reader = node.started("other").await;
    node.more_status = json!({"defaults": {"csi-cm/stages": "1"}, "inheritsStages": true});
    node.assign(ConfigAssignment::placeholder("c", None));
    assert_eq!(reader.settle().await, "good undecided");
    node.is_assignment_late = true;
    node.take_up("good", version, "Complete");
    node.replace("bad");
    assert_eq!(reader.settle().await, "bad undecided");
    assert_eq!(node.reader("new").first_read().await, "good");
    node.is_assignment_late = false;
    node.decide("Complete");
    assert_eq!(reader.settle().await, "good");
}

#[tokio::test(start_paused = true)]
async fn an_edit_goes_on_once_a_placeholder_without_a_release_is_deleted() {
    let node = StagedNode::new();
    node.replace("good");
    let mut reader = node.started("other").await;
    node.assign(ConfigAssignment::placeholder("c", None));
    reader.settle().await;
    node.replace("new");
    assert_eq!(reader.settle().await, "new undecided");
    node.server.delete("configassignments", "owner", "c");
    assert_eq!(reader.settle().await, "new");
}

#[tokio::test(start_paused = true)]
async fn a_verdict_that_a_broken_watch_has_missed_comes_with_the_next_list() {
    for has_assignment in [true, false] {
        let mut node = StagedNode::with_release();
        node.take_up("bad", node.edit("bad"), "Releasing");
        node.server.fail("watch configassignments", [Fault::Status(410); 1000]);
        let mut canary = node.reader("canary");
        assert_eq!(canary.settle().await, "bad");
        node.decide("Failed");
        if !has_assignment {
            node.server.delete("configassignments", "owner", "c");
        }
        assert_eq!(canary.follow(10).await, ["bad", "good"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trial_is_taken_back_although_its_assignment_cannot_be_written_and_then_nothing_more_is_asked() {
    for is_lost_during_the_trial in [true, false] {
        let mut node = StagedNode::new();
        node.is_assignment_late = !is_lost_during_the_trial;
        node.take_up("good", ResourceVersion(1), "Complete");
        node.take_up("bad", node.edit("bad"), "Releasing");
        let mut canary = node.reader("canary");
        assert_eq!(canary.settle().await, "bad");
        if is_lost_during_the_trial {
            node.is_assignment_late = true;
            node.server.delete("configassignments", "owner", "c");
        }
        assert_eq!(canary.follow(30).await, ["bad"]);
        node.decide("Failed");
        assert_eq!(canary.follow(11).await, ["bad", "good"]);
        let lists = node.server.requests("list configreleases").len();
        canary.follow(60).await;
        assert_eq!(node.server.requests("list configreleases").len(), lists);
    }
}

#[tokio::test(start_paused = true)]
async fn failed_content_is_held_back_until_assignments_are_installed_again() {
    let mut node = StagedNode::with_release();
    node.take_up("bad", node.replace("bad"), "Failed");
    node.server.fail("list configassignments", [Fault::Status(404); 6]);
    let mut canary = node.reader("canary");
    assert_eq!(canary.first_read().await, "good");
    node.decide("Releasing");
    assert_eq!(canary.follow(25).await.pop().unwrap(), "bad");
}

#[tokio::test(start_paused = true)]
async fn a_default_lets_only_the_keys_through_that_pods_are_known_to_have_committed() {
    let owning =
        |field: &str| json!([{"manager": "csi-cm", "operation": "Update", "fieldsV1": {"f:data": {field: {}}}}]);
    for (inherits, managers, expected) in [
        (true, owning("f:k"), "new"),
        (true, owning("f:state"), "good late"),
        (true, Json::Null, "good late"),
        (false, owning("f:k"), "good late"),
    ] {
        let mut node = StagedNode::with_default();
        node.more_status["inheritsStages"] = inherits.into();
        node.decide("Complete");
        let mut readers = [node.reader("other"), node.selecting("other", "owner", "app=a")];
        let mut config_map = node.server.get("configmaps", "owner", "c").unwrap();
        let metadata = json!({"managedFields": managers, "annotations": {"csi-cm/receipts": "1:1"}});
        json_patch::merge(&mut config_map, &json!({"metadata": metadata, "data": {"k": "new"}}));
        node.server.put("configmaps", config_map);
        for reader in &mut readers {
            assert_eq!(reader.follow(10).await.pop().unwrap(), expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_an_assignment_frees_no_failed_content_but_deleting_its_release_does() {
    let mut node = StagedNode::with_default();
    let mut reader = node.started("other").await;
    node.take_up("bad", node.replace("bad"), "Failed");
    reader.settle().await;
    node.server.delete("configassignments", "owner", "c");
    assert_eq!(reader.follow(60).await, ["good"]);
    drop(reader);
    let mut reader = node.started("new").await;
    node.decide("Failed");
    ["configreleases", "configassignments"].iter().for_each(|kind| node.server.delete(kind, "owner", "c"));
    assert_eq!(reader.settle().await, "bad");
}
