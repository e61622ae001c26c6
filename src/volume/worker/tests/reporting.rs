//! What a worker publishes, and when.

use std::time::Duration;

use super::harness::{Harness, MOMENT};
use crate::content::testing::key;
use crate::volume::file_watch::Touched;
use crate::volume::sync::tests::rig::{Server, texts};

const COMMITS: &str = "keepCurrentAlways=true commitChangesOn=modify conflictPolicy=merge";

fn save(volume: &mut Harness, name: &str, text: &str) {
    volume.site.write(name, text);
    volume.inotify.post(Touched::one(key(name)));
    volume.run_for(MOMENT);
}

#[test]
fn a_volume_follows_only_while_it_may_and_says_so_once() {
    for attributes in ["keepCurrentAlways=true", COMMITS] {
        let mut server = Server::new(&[("a", "1")]);
        let mut volume = Harness::new(&server, attributes);
        volume.feed.set_revoked(true);
        server.set("a", "2");
        volume.feed.offer(&server.current);
        volume.run_for(Duration::from_secs(200));
        let seen = |volume: &Harness| (volume.site.files(), volume.status().version, volume.status().is_denied);
        assert_eq!(seen(&volume), (texts(&[("a", "1")]), "1".into(), true));

        volume.feed.set_revoked(false);
        volume.run_for(MOMENT);
        assert_eq!(seen(&volume), (texts(&[("a", "2")]), "2".into(), false));
        assert_eq!(volume.feed.event_reasons(), ["AccessRevoked", "AccessRestored"]);
    }
}

#[test]
fn a_commit_that_keeps_failing_is_reported_after_five_seconds_and_once() {
    let mut volume = Harness::new(&Server::new(&[("a", "1")]), COMMITS);
    save(&mut volume, "a", "edited");
    let mut fail_for = |tenths| {
        for _ in 0..tenths {
            volume.feed.script().requests.clear();
            volume.run_for(Duration::from_millis(100));
        }
        volume.feed.event_reasons()
    };
    assert_eq!([fail_for(45), fail_for(10), fail_for(600)], [vec![], vec!["CommitDelayed"], vec!["CommitDelayed"]]);
    assert_eq!(volume.status().waiting_edits, [key("a")]);
}

#[test]
fn an_edit_that_inotify_missed_is_found_by_the_periodic_scan() {
    let mut volume = Harness::new(&Server::new(&[("a", "1")]), COMMITS);
    volume.site.write("a", "edited");
    let mut requests_after = |seconds| {
        volume.run_for(Duration::from_secs(seconds));
        volume.feed.script().requests.len()
    };
    assert_eq!([requests_after(39), requests_after(22)], [0, 1]);
}

#[test]
fn a_volume_is_parked_when_the_kubelet_stops_waiting_and_ends_only_with_its_edit_rescued() {
    let mut volume = Harness::new(&Server::new(&[("a", "1")]), "commitChangesOn=unmount conflictPolicy=merge");
    save(&mut volume, "a", "edited");
    volume.unpublish(Duration::from_secs(10));
    let mut after = |seconds| {
        volume.run_for(Duration::from_secs(seconds));
        (volume.site.path("a").exists(), volume.has_ended(), volume.site.rescued())
    };
    assert_eq!(after(9), (true, false, vec![]));
    assert_eq!(after(86_000), (false, false, vec![]));
    assert_eq!(after(500), (false, true, vec!["a expired: edited".into()]));
}

#[test]
fn a_worker_ends_at_an_unpublish_and_not_at_the_drivers_shutdown() {
    for attributes in ["", "keepCurrentAlways=true", COMMITS] {
        let server = Server::new(&[("a", "1")]);
        let [unpublished, mut stopped] = [(); 2].map(|()| Harness::new(&server, attributes));
        unpublished.unpublish(Duration::ZERO);
        stopped.drop_mount_state();
        let has_ended = [unpublished, stopped].map(|mut volume| {
            volume.run_for(Duration::from_secs(100));
            volume.has_ended()
        });
        assert_eq!(has_ended, [true, false], "{attributes}");
    }
}
