//! Several volumes share one ConfigMap through random edits, late and lost news, crashes and power cuts.
//!
//! Each edit puts a new token on one line of one key, so the model can trace what became of it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;

use super::rig::{Rig, Server, die_after, replace_by_rename};
use crate::content::testing::{key, seeded};
use crate::content::{Commit, Value};
use crate::volume::files::interruption::during;
use crate::volume::hints::Touched;
use crate::volume::notice::Notice;
use crate::volume::options::{CommitOn, ConflictPolicy, UpdateMode};
use crate::volume::store::power_cut;
use crate::volume::sync::{Answer, Phase, Remote};

const KEYS: [&str; 2] = ["a", "b"];
const LINES: usize = 3;
const VOLUMES: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Place {
    key: &'static str,
    line: usize,
}

#[derive(Clone, Debug)]
enum Step {
    RemoteEdit(Place),
    RemoteRemoval(&'static str),
    Edit {
        place: Place,
        by_rename: bool,
        hinted: bool,
    },
    OpenForWriting(Place),
    Close,
    /// The volume hears of the current version.
    Hear,
    ToggleGrant,
    Pass(Mishap),
    /// The oldest request reaches the server.
    Deliver {
        reply_arrives: bool,
    },
    /// The newest request never reaches the server.
    LoseRequest,
    /// The volume stops waiting for a reply. Its request may still arrive.
    TimeOut,
    /// The oldest request gets a 403.
    Deny,
    ToggleRateLimit,
    Wait(u64),
    PowerCut,
}

#[derive(Clone, Debug)]
enum Mishap {
    None,
    KilledAt(usize),
    FailsFrom(usize),
    SaveAt(usize, Place),
}

/// The edits of one pod that are still unaccounted for.
#[derive(Default)]
struct Ledger {
    name: usize,
    written: usize,
    open: Vec<(&'static str, String)>,
}

impl Ledger {
    /// The file with a new token in the place. The token that was there is superseded.
    fn edit(&mut self, path: &Path, place: Place) -> Option<String> {
        self.written += 1;
        let token = format!("pod{}-{}", self.name, self.written);
        let (text, replaced) = with_line(&fs::read_to_string(path).ok()?, place.line, &token);
        self.open.retain(|(_, open)| *open != replaced);
        self.open.push((place.key, token));
        Some(text)
    }
}

fn with_line(text: &str, line: usize, token: &str) -> (String, String) {
    let mut lines: Vec<_> = text.lines().collect();
    assert_eq!(lines.len(), LINES, "a file is torn or doubled: {text:?}");
    let replaced = std::mem::replace(&mut lines[line], token).to_owned();
    (lines.join("\n") + "\n", replaced)
}

fn tokens(value: Option<&Value>) -> BTreeSet<String> {
    value.iter().flat_map(|value| value.text().unwrap().lines()).map(String::from).collect()
}

struct Pod {
    rig: Rig,
    ledger: Rc<RefCell<Ledger>>,
    heard: Remote,
    granted: bool,
    touched: Touched,
    writer: Option<(&'static str, File, String)>,
    /// Oldest first, each with whether it is the first copy of its commit.
    requests: Vec<(Commit, bool)>,
    /// The volume waits for the reply to the newest request.
    is_in_flight: bool,
    is_rate_limited: bool,
}

impl Pod {
    fn is_writing(&self, key: &str) -> bool {
        self.writer.as_ref().is_some_and(|(open, ..)| *open == key)
    }

    fn close(&mut self) {
        if let Some((name, mut file, text)) = self.writer.take() {
            file.write_all(text.as_bytes()).unwrap();
            self.touched.add(Touched::one(key(name)));
        }
    }

    fn pass(&mut self, mishap: Mishap, server: &Server) {
        let remote = if self.granted { self.heard.clone() } else { Remote::Forbidden };
        let touched = std::mem::take(&mut self.touched);
        // The manual states that writing in place leaves a window.
        let may_race = self.rig.record.options.update_mode == UpdateMode::Rename && self.writer.is_none();
        self.rig.may_send = !self.is_in_flight && !self.is_rate_limited;
        if self.is_in_flight {
            self.rig.answer = Some(Answer::Pending);
        }
        let (earlier_notices, seen) = (self.rig.notices.len(), self.ledger.borrow().open.clone());
        let outcome = match mishap {
            Mishap::KilledAt(point) | Mishap::FailsFrom(point) => {
                during(die_after(point), || self.rig.pass(remote, touched))
            }
            Mishap::SaveAt(point, place) if may_race => {
                let (path, ledger, mut points) = (self.rig.path(place.key), self.ledger.clone(), 0..);
                let save = move || {
                    let text = (points.next() == Some(point)).then(|| ledger.borrow_mut().edit(&path, place)).flatten();
                    text.iter().for_each(|text| replace_by_rename(&path, text));
                    Ok(())
                };
                during(save, || self.rig.pass(remote, touched))
            }
            _ => self.rig.pass(remote, touched),
        };
        self.excuse_discarded(earlier_notices, &seen);
        if let Some(commit) = outcome.commit {
            assert!(self.rig.may_send);
            self.requests.push((commit, outcome.is_first_attempt));
            self.is_in_flight = true;
        }
        if let Mishap::KilledAt(_) = mishap {
            self.rig.restart();
            self.is_in_flight = false;
            self.heard = server.remote();
        }
        if outcome.error.is_some() {
            // Until its next pass, a file that was being written in place may be mixed.
            self.pass(Mishap::None, server);
        }
    }

    /// A notice excuses only the edits that had been made, and that their file has lost or is about to.
    fn excuse_discarded(&mut self, earlier_notices: usize, made_before: &[(&'static str, String)]) {
        let discarded = self.rig.notices[earlier_notices..].iter().filter_map(|notice| match notice {
            Notice::Discarded(keys) => Some(keys),
            _ => None,
        });
        let waiting = self.rig.edits();
        for discarded in discarded.flatten() {
            let file = fs::read_to_string(self.rig.path(discarded.as_str())).unwrap_or_default();
            let still_waiting = tokens(waiting.get(discarded).and_then(Option::as_ref));
            let is_dropped = |edit @ (name, token): &(&str, String)| {
                let is_racing = !made_before.contains(edit) && file.lines().any(|line| line == token);
                *name == discarded.as_str() && !is_racing && !still_waiting.contains(token)
            };
            let being_written = self.writer.as_ref().map(|(.., text)| text.clone()).unwrap_or_default();
            let mut ledger = self.ledger.borrow_mut();
            ledger.open.retain(|edit| !is_dropped(edit) || being_written.lines().any(|line| line == edit.1));
        }
    }

    fn assert_accounted_for(&self, committed: &BTreeSet<String>) {
        let rescued = self.rig.rescued().concat();
        for (_, token) in &self.ledger.borrow().open {
            assert!(committed.contains(token) || rescued.contains(&format!("{token}\n")), "{token} is lost");
        }
    }
}

struct World {
    server: Server,
    pods: Vec<Pod>,
    /// Every token that the ConfigMap has ever held.
    committed: BTreeSet<String>,
}

impl World {
    fn new(attributes: &[String]) -> Self {
        power_cut::prepare();
        let server = Server::new(&[("a", "a0\na1\na2\n"), ("b", "b0\nb1\nb2\n")]);
        let pods = attributes.iter().enumerate().map(|(name, attributes)| Pod {
            rig: Rig::new(&server, attributes),
            ledger: Rc::new(Ledger { name, ..Ledger::default() }.into()),
            heard: server.remote(),
            granted: true,
            touched: Touched::default(),
            writer: None,
            requests: Vec::new(),
            is_in_flight: false,
            is_rate_limited: false,
        });
        Self { pods: pods.collect(), server, committed: BTreeSet::new() }
    }

    fn step(&mut self, index: usize, step: Step) {
        self.committed.extend(self.server.current.values.values().flat_map(|value| tokens(Some(value))));
        let (server, pod) = (&mut self.server, &mut self.pods[index]);
        match step {
            Step::RemoteEdit(Place { key, line }) => {
                let version = &server.current.version;
                let text =
                    server.texts().remove(key).unwrap_or_else(|| format!("x{version}\ny{version}\nz{version}\n"));
                server.set(key, &with_line(&text, line, &format!("remote{version}")).0);
            }
            Step::RemoteRemoval(key) => server.remove(key),
            Step::Edit { place, by_rename, hinted } if !pod.is_writing(place.key) => {
                let Some(text) = pod.ledger.borrow_mut().edit(&pod.rig.path(place.key), place) else { return };
                if by_rename {
                    replace_by_rename(&pod.rig.path(place.key), &text)
                } else {
                    pod.rig.write(place.key, &text)
                }
                if hinted {
                    pod.touched.add(Touched::one(key(place.key)));
                }
            }
            Step::OpenForWriting(place) if pod.writer.is_none() => {
                let text = pod.ledger.borrow_mut().edit(&pod.rig.path(place.key), place);
                pod.writer = text.map(|text| (place.key, File::create(pod.rig.path(place.key)).unwrap(), text));
            }
            Step::Edit { .. } | Step::OpenForWriting(_) => {}
            Step::Close => pod.close(),
            Step::Hear => pod.heard = server.remote(),
            Step::ToggleGrant => pod.granted = !pod.granted,
            Step::Pass(mishap) => pod.pass(mishap, server),
            Step::Deliver { reply_arrives } => self.deliver(index, reply_arrives),
            Step::LoseRequest => {
                pod.requests.pop();
                pod.is_in_flight = false;
            }
            Step::TimeOut => pod.is_in_flight = false,
            Step::Deny if pod.requests.is_empty() => {}
            Step::Deny => {
                let (Commit { receipt, .. }, was_only_copy) = pod.requests.remove(0);
                if pod.is_in_flight && pod.requests.is_empty() {
                    pod.rig.answer =
                        Some(Answer::Denied { receipt, cause: "no".into(), was_only_copy, can_become_final: true });
                    pod.is_in_flight = false;
                }
            }
            Step::ToggleRateLimit => pod.is_rate_limited = !pod.is_rate_limited,
            Step::Wait(milliseconds) => pod.rig.now += Duration::from_millis(milliseconds),
            Step::PowerCut => {
                // Only what the driver has seen can outlast a power cut.
                pod.close();
                (pod.touched, pod.heard) = (Touched::Any, Remote::Unknown);
                pod.pass(Mishap::None, server);
                pod.rig.cut_power();
                (pod.heard, pod.is_in_flight) = (server.remote(), false);
            }
        }
    }

    fn deliver(&mut self, index: usize, reply_arrives: bool) {
        let pod = &mut self.pods[index];
        if pod.requests.is_empty() {
            return;
        }
        let (commit, _) = pod.requests.remove(0);
        let answer = self.server.apply(&commit);
        if let Some(Answer::Landed { .. }) = answer {
            let brought: BTreeSet<_> = commit
                .writes
                .iter()
                .flat_map(|(key, value)| &tokens(value.as_ref()) - &tokens(commit.onto.values.get(key)))
                .collect();
            let new = &brought - &self.committed;
            assert!(!new.is_empty(), "a commit holds no new edit: {brought:?}");
            assert!(new.iter().all(|token| token.starts_with(&format!("pod{index}-"))));
            let overrides = pod.rig.record.options.commit.as_ref().unwrap().conflict == ConflictPolicy::Override;
            assert!(overrides || new == brought, "a commit turns lines back: {brought:?}");
            self.committed.extend(new);
        }
        if pod.is_in_flight && pod.requests.is_empty() {
            pod.is_in_flight = false;
            if reply_arrives {
                (pod.rig.answer, pod.heard) = (answer, self.server.remote());
            }
        }
    }

    fn calm_down(&mut self, index: usize) {
        self.pods[index].close();
        (self.pods[index].granted, self.pods[index].is_rate_limited) = (true, false);
        for _ in 0..6 {
            self.pods[index].touched = Touched::Any;
            [Step::Hear, Step::Pass(Mishap::None), Step::Wait(3000)]
                .into_iter()
                .for_each(|step| self.step(index, step));
            while !self.pods[index].requests.is_empty() {
                self.deliver(index, true);
            }
        }
    }

    fn finish(mut self) {
        (0..VOLUMES).chain(0..VOLUMES).for_each(|index| self.calm_down(index));
        for pod in self.pods.iter().filter(|pod| pod.rig.record.options.follows) {
            let (mut files, mut remote) = (pod.rig.files(), self.server.texts());
            for waiting in pod.rig.edits().keys() {
                assert_eq!(pod.rig.record.options.commit.as_ref().unwrap().on, CommitOn::Unmount);
                files.remove(waiting.as_str());
                remote.remove(waiting.as_str());
            }
            assert_eq!(files, remote, "a following volume has not converged");
        }
        for index in 0..VOLUMES {
            // One pod in three makes a last edit, and ends while the API server is away.
            if index == 0 {
                self.step(index, Step::Edit { place: Place { key: "a", line: 0 }, by_rename: false, hinted: true });
                self.pods[index].rig.park();
                self.step(1, Step::RemoteEdit(Place { key: "a", line: 2 }));
                for step in [
                    Step::Hear,
                    Step::Pass(Mishap::KilledAt(2)),
                    Step::Deliver { reply_arrives: false },
                    Step::PowerCut,
                ] {
                    self.step(index, step);
                }
            } else {
                self.pods[index].rig.phase = Phase::Unmounted;
            }
            self.calm_down(index);
            let pod = &mut self.pods[index];
            assert!(!pod.rig.pass(self.server.remote(), Touched::Any).owes);
            pod.assert_accounted_for(&self.committed);
        }
    }
}

fn attributes() -> impl Strategy<Value = String> {
    let one_of = |choices: &'static [&'static str]| prop::sample::select(choices);
    (
        one_of(&["true", "true", "false"]),
        one_of(&["modify", "modify", "unmount"]),
        one_of(&["merge", "merge", "override", "discard"]),
        one_of(&["rename", "inPlace"]),
    )
        .prop_map(|(follows, on, conflict, mode)| {
            format!("keepCurrentAlways={follows} commitChangesOn={on} conflictPolicy={conflict} updateMode={mode}")
        })
}

fn step() -> impl Strategy<Value = Step> {
    let place = || (prop::sample::select(&KEYS[..]), 0..LINES).prop_map(|(key, line)| Place { key, line });
    prop_oneof![
        4 => place().prop_map(Step::RemoteEdit),
        1 => place().prop_map(|place| Step::RemoteRemoval(place.key)),
        10 => (place(), any::<bool>(), prop::bool::weighted(0.8)).prop_map(|(place, by_rename, hinted)| Step::Edit { place, by_rename, hinted }),
        1 => place().prop_map(Step::OpenForWriting),
        3 => Just(Step::Close),
        12 => Just(Step::Hear),
        1 => Just(Step::ToggleGrant),
        12 => Just(Step::Pass(Mishap::None)),
        4 => (0..14usize).prop_map(|point| Step::Pass(Mishap::KilledAt(point))),
        2 => (0..14usize).prop_map(|point| Step::Pass(Mishap::FailsFrom(point))),
        6 => (0..10usize, place()).prop_map(|(point, place)| Step::Pass(Mishap::SaveAt(point, place))),
        12 => prop::bool::weighted(0.6).prop_map(|reply_arrives| Step::Deliver { reply_arrives }),
        1 => Just(Step::LoseRequest),
        2 => Just(Step::TimeOut),
        2 => Just(Step::Deny),
        2 => Just(Step::ToggleRateLimit),
        2 => (0..6000u64).prop_map(Step::Wait),
        2 => Just(Step::PowerCut),
    ]
}

proptest! {
    #![proptest_config(seeded(200))]
    #[test]
    fn volumes_converge_and_every_edit_is_accounted_for(
        attributes in prop::collection::vec(attributes(), VOLUMES),
        steps in prop::collection::vec((0..VOLUMES, step()), 0..250),
    ) {
        let mut world = World::new(&attributes);
        steps.into_iter().for_each(|(index, step)| world.step(index, step));
        world.finish();
    }
}
