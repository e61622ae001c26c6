//! A release in words for people: in `status`, `wait` and `history`, in events, and in its conditions.

use super::rules::{Evidence, Exception, Outcome, Progress, Release, Revision, Rollout, StuckPod};
use crate::model::text::listed;

const MOST_LISTED_ROLLOUTS: usize = 20;

impl Release {
    /// One sentence on the revision on trial, or else on the latest.
    pub fn summary(&self) -> String {
        let Some(revision @ Revision { number, outcome, failure, .. }) = self.trial().or(self.latest()) else {
            return String::new();
        };
        let Some(Progress { stage, stages, pods, baking, waiting, everyone_since, .. }) = &self.progress else {
            return format!("revision {number} is complete{}", self.verdict_on(revision));
        };
        let place = format!("stage {stage} of {stages}");
        match (baking, waiting) {
            _ if *outcome == Outcome::Failed => {
                let failure = failure.as_deref().unwrap_or_default();
                let others = Vec::from_iter(self.stopping().flat_map(|it| &it.group).map(|member| &member.name));
                let company = match others[..] {
                    [] => String::new(),
                    _ => format!(
                        "; the cause may also be the edit of ConfigMap {}, which that pod had too",
                        listed(&others)
                    ),
                };
                format!("revision {number} failed at {place}, and {}: {failure}{company}", self.after_failure())
            }
            (_, Some(waiting)) => format!("revision {number} is at {place}, and waits {waiting}"),
            _ if everyone_since.is_some() => {
                format!("revision {number} is at {place}, and all pods are watched for harm")
            }
            (Some(baking), None) if pods.is_empty() => {
                format!("revision {number} is at {place}, baking since {:.0}", baking.since.0)
            }
            (Some(baking), None) => {
                format!("revision {number} is at {place}, baking on {} pod(s) since {:.0}", pods.len(), baking.since.0)
            }
            (None, None) => format!("the release of revision {number} is starting"),
        }
    }

    /// What pods are to have, now that the trial has failed.
    pub fn after_failure(&self) -> String {
        if self.rollouts().any(|rollout| rollout.stall.is_some()) {
            format!("all but the failed pods of its rollout have revision {}", self.good)
        } else {
            format!("pods are given revision {} again", self.good)
        }
    }

    /// Whether this revision has its trial still to come, at the next start of a pod.
    pub fn is_untried(&self, revision: &Revision) -> bool {
        revision.number == self.good && !self.is_proven() && self.start_failure().is_none()
    }

    /// What is known of a complete revision, as words that follow "is complete".
    pub fn verdict_on(&self, revision: &Revision) -> String {
        if revision.number == self.good
            && let Some(failure) = self.start_failure()
        {
            return format!(", but has failed at a start: {failure}");
        }
        // An earlier release of csi-cm noted no `good_at`, and its last good revision only counts as proven.
        let has_been_started = revision.good_at > 0 && !revision.lacks_pods && self.proven == Some(revision.number);
        let shown = match revision.evidence {
            Some(Evidence::Nothing | Evidence::Read) if has_been_started => {
                ", and proven since: a program has started on it".into()
            }
            Some(evidence) => format!(", {evidence}"),
            None => String::new(),
        };
        if self.is_untried(revision) {
            format!("{shown}; it is unproven, so the first pod that starts on it is its trial")
        } else {
            shown
        }
    }

    /// A sentence on each rollout, and on each set of pods that have other content than the summary suggests.
    pub fn details(&self) -> Vec<String> {
        let mut details = Vec::from_iter(self.rollouts().take(MOST_LISTED_ROLLOUTS).map(|it| self.on_rollout(it)));
        if let more @ 1.. = self.rollouts().count().saturating_sub(MOST_LISTED_ROLLOUTS) {
            details.push(format!("It has {more} more rollout(s)."));
        }
        if !self.stuck.is_empty() {
            let pods = names(&self.stuck);
            details.push(format!("These pods started on failed content, and are deleted if they stay unready: {pods}"));
        }
        details.extend(self.exceptions.values().filter_map(|exception| self.on_exception(exception)));
        details.iter().map(|sentence| sentence.replace(char::is_control, " ")).collect()
    }

    /// `None` once the earlier revision has turned out to be no cure.
    pub fn on_exception(&self, Exception { revision, pods, since, failure, .. }: &Exception) -> Option<String> {
        let good = self.good;
        Some(match (failure, since) {
            _ if *revision == good => return None,
            (Some(failure), _) => format!(
                "New pods of one workload get revision {revision}, since {failure}. Running pods keep revision {good}. \
                 Correct the ConfigMap or roll its deploy back, or run `csi-cm undo` or `csi-cm retry`."
            ),
            (None, Some(_)) => {
                format!("One workload keeps revision {revision}, which it had rolled onto, until a later edit passes.")
            }
            (None, None) => format!(
                "{} pod(s) keep exiting on revision {good}, and have been given revision {revision} to see whether that cures them.",
                pods.len()
            ),
        })
    }

    fn rollouts(&self) -> impl Iterator<Item = &Rollout> {
        self.progress.iter().flat_map(|progress| progress.rollouts.values()).filter(|rollout| rollout.is_active())
    }

    fn on_rollout(&self, rollout: &Rollout) -> String {
        let trial = self.trial().map_or(0, |trial| trial.number);
        let good = self.good;
        let state = match rollout.stall.as_ref().filter(|_| rollout.has_failed) {
            Some(stall) if stall.pods.is_empty() => format!("is halted. Its next new pod starts on revision {trial}."),
            Some(stall) => format!(
                "is halted. So that the deploy tool fails too, these pods keep revision {trial}: {}",
                names(&stall.pods)
            ),
            None if rollout.has_failed => format!("is halted, and all of its pods get revision {good}."),
            None if rollout.is_promoted => "is promoted.".into(),
            None if rollout.is_done => "is done.".into(),
            None => format!("is under way. New pods start on revision {trial}, and old ones keep revision {good}."),
        };
        let whose = if rollout.is_own { "csi-cm's" } else { "The deploy tool's" };
        format!("{whose} rollout of {} {state}", rollout.name)
    }
}

fn names(pods: &[StuckPod]) -> String {
    listed(pods.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    /// Revision 1 is complete, and revision 2 has the fields of `second`.
    fn release(second: Json, mut stored: Json) -> Release {
        stored["revisions"] = json!([{"number": 1, "outcome": "Complete"}, second]);
        stored["revisions"][1]["number"] = 2.into();
        serde_json::from_value(stored).unwrap()
    }

    #[test]
    fn it_is_called_proven_only_once_a_program_has_started_on_it() {
        let summary = |evidence, good_at, proven| {
            let second = json!({"outcome": "Complete", "evidence": evidence, "goodAt": good_at});
            release(second, json!({"good": 2, "proven": proven})).summary()
        };
        for evidence in ["Nothing", "Read", "Promoted"] {
            assert!(summary(evidence, 7, 1).ends_with("the first pod that starts on it is its trial"), "{evidence}");
        }
        assert_eq!(summary("Nothing", 7, 2), "revision 2 is complete, and proven since: a program has started on it");
        assert!(summary("Nothing", 0, 2).ends_with("no pod both read it and could show harm"));
        assert!(summary("Promoted", 7, 2).ends_with("it was promoted"));
    }

    #[test]
    fn a_stalled_rollout_names_the_pods_that_keep_the_failed_content() {
        let failed = |stall| {
            let rollout = json!({"name": "Deployment shop/web", "templates": ["b"], "hasFailed": true, "stall": stall});
            let progress = json!({"stage": 1, "stages": 2, "rollouts": {"key": rollout}});
            release(json!({"outcome": "Failed", "failure": "why"}), json!({"good": 1, "progress": progress}))
        };
        let stalled = failed(json!({"pods": [{"namespace": "shop", "name": "web-b"}]}));
        assert!(stalled.summary().ends_with("all but the failed pods of its rollout have revision 1: why"));
        assert!(stalled.details()[0].ends_with("these pods keep revision 2: \"shop/web-b\""));
        let freed = failed(Json::Null);
        assert!(freed.summary().ends_with("pods are given revision 1 again: why"));
        assert!(freed.details()[0].ends_with("all of its pods get revision 1."));
    }

    #[test]
    fn only_a_cure_blames_the_content() {
        let with = |exception| {
            release(json!({"outcome": "Complete"}), json!({"good": 2, "proven": 1, "exceptions": {"key": exception}}))
        };
        let tried = with(json!({"revision": 1, "pods": ["uid"]}));
        assert!(tried.summary().ends_with("its trial") && tried.details()[0].contains("to see whether that cures"));
        assert!(with(json!({"revision": 2, "pods": ["uid"]})).details().is_empty());
        let cured = with(json!({"revision": 1, "since": 7, "failure": "why"}));
        assert_eq!(cured.summary(), "revision 2 is complete, but has failed at a start: why");
    }
}
