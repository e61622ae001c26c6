//! The watch loop against the fake API server, in both encodings, as an informer shows it.

use std::time::Duration;

use kube::api::ListParams;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch;

use super::Informer;
use super::config_maps::ConfigMaps;
use super::fake::{FakeApiServer, Fault};
use super::json::JsonEndpoint;
use super::watch::{Object, Scope};
use crate::support::budget::Budget;

const LIST: &str = "list configmaps";
const WATCH: &str = "watch configmaps";
/// A ConfigMap that makes its observer panic.
const POISON: &str = "poison";

struct Rig {
    server: FakeApiServer,
    informer: Informer<()>,
}

/// Runs the test on a watch of ConfigMaps `a` and `b` that has been open for a while. `before` comes before the list.
async fn in_both_encodings(before: impl Fn(&FakeApiServer), test: impl AsyncFn(Rig)) {
    fn summarise(object: impl Object) -> Option<()> {
        assert_ne!(object.name().1, POISON);
        Some(())
    }
    for is_protobuf in [true, false] {
        let server = FakeApiServer::default();
        ["a", "b"].iter().for_each(|name| create(&server, name));
        before(&server);
        let pages = ListParams::default().limit(2);
        let changes = watch::Sender::default();
        let at_once = std::sync::Arc::new(tokio::sync::SetOnce::new_with(Some(())));
        let informer = if is_protobuf {
            let all = ConfigMaps::new(server.client(), Some("n"), &Budget::fixed().tenant("n"));
            Informer::spawn(Scope::new(all, pages), summarise, changes, at_once)
        } else {
            let all = JsonEndpoint::<IgnoredAny>::new(server.client(), "/api/v1/namespaces/n/configmaps".into());
            Informer::spawn(Scope::new(all, pages), summarise, changes, at_once)
        };
        pass(15).await;
        test(Rig { server, informer }).await;
    }
}

fn create(server: &FakeApiServer, name: &str) {
    server.put("configmaps", json!({"metadata": {"namespace": "n", "name": name}}));
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds) + Duration::from_millis(1)).await
}

impl Rig {
    fn names(&self) -> Option<String> {
        self.informer.read(|all| all.keys().map(|(_, name)| name.as_str()).collect()).ok()
    }

    /// Checks the names that it has, and how many lists and watches that took.
    #[track_caller]
    fn expect(&self, names: &str, requests: [usize; 2]) {
        assert_eq!(self.names().as_deref(), Some(names));
        assert_eq!([LIST, WATCH].map(|request| self.server.requests(request).len()), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn changes_arrive_at_once_and_a_broken_watch_is_resumed_without_a_list() {
    let test = async |rig: Rig| {
        create(&rig.server, "c");
        pass(0).await;
        rig.expect("abc", [1, 1]);
        rig.server.break_watches();
        rig.server.delete("configmaps", "n", "a");
        create(&rig.server, "d");
        pass(1).await;
        rig.expect("bcd", [1, 2]);
    };
    in_both_encodings(|_| (), test).await
}

#[tokio::test(start_paused = true)]
async fn a_410_leads_to_a_list_that_shows_the_missed_deletions() {
    let test = async |rig: Rig| {
        rig.server.break_watches();
        rig.server.delete("configmaps", "n", "a");
        rig.server.compact();
        pass(3).await;
        rig.expect("b", [2, 3]);
    };
    in_both_encodings(|_| (), test).await
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_saves_the_list() {
    let test = async |rig: Rig| {
        rig.server.put("secrets", json!({"metadata": {"namespace": "n", "name": "other"}}));
        rig.server.send_bookmarks();
        rig.server.compact();
        rig.server.break_watches();
        create(&rig.server, "c");
        pass(3).await;
        rig.expect("abc", [1, 2]);
    };
    in_both_encodings(|_| (), test).await
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_opened_anew_and_only_hours_bring_a_list() {
    let test = async |rig: Rig| {
        rig.server.silence_watches();
        create(&rig.server, "c");
        pass(50).await;
        rig.expect("ab", [1, 1]);
        pass(10).await;
        rig.expect("abc", [1, 2]);
        pass(3500).await;
        assert_eq!(rig.server.requests(LIST).len(), 1);
        pass(3630).await;
        assert!(rig.server.requests(LIST).len() > 1);
    };
    in_both_encodings(|_| (), test).await
}

#[tokio::test(start_paused = true)]
async fn an_outage_meets_growing_pauses_and_is_followed_by_one_late_list() {
    let test = async |rig: Rig| {
        rig.server.fail(WATCH, [Fault::Status(503); 5]);
        rig.server.break_watches();
        pass(25).await;
        rig.expect("ab", [1, 7]);
        let watches = rig.server.requests(WATCH);
        assert!(watches[6] - watches[5] >= Duration::from_millis(2500));
        pass(55).await;
        rig.expect("ab", [2, 8]);
    };
    in_both_encodings(|_| (), test).await
}

#[tokio::test(start_paused = true)]
async fn lists_and_watches_wait_as_long_as_the_server_asks() {
    let throttle = |server: &FakeApiServer| [LIST, WATCH].iter().for_each(|it| server.fail(it, [Fault::Throttled(20)]));
    let test = async |rig: Rig| {
        pass(30).await;
        rig.expect("ab", [2, 2]);
        for times in [LIST, WATCH].map(|request| rig.server.requests(request)) {
            assert!((20..=22).contains(&(times[1] - times[0]).as_secs()), "{:?}", times[1] - times[0]);
        }
    };
    in_both_encodings(throttle, test).await
}

#[tokio::test(start_paused = true)]
async fn a_list_is_shown_only_when_all_of_its_pages_have_come() {
    let more = |server: &FakeApiServer| {
        ["c", "d", "e"].iter().for_each(|name| create(server, name));
        server.fail(LIST, [Fault::None, Fault::Throttled(20)]);
    };
    let test = async |rig: Rig| {
        assert_eq!(rig.names(), None);
        pass(10).await;
        rig.expect("abcde", [5, 1]);
    };
    in_both_encodings(more, test).await
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_panics_starts_again_with_a_list() {
    let test = async |rig: Rig| {
        create(&rig.server, POISON);
        rig.server.delete("configmaps", "n", POISON);
        rig.server.delete("configmaps", "n", "a");
        pass(5).await;
        rig.expect("b", [2, 2]);
    };
    in_both_encodings(|_| (), test).await
}
