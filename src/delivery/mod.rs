//! Tells from a workstation who has a ConfigMap's content, for `csi-cm status` and `csi-cm wait`. It needs only the
//! built-in role `view` in one namespace.

mod consumers;
mod pod_survey;
mod rollouts;
mod survey;
mod wait;

pub use consumers::{Consumer, Goal};
pub use pod_survey::survey_pod;
pub use survey::Survey;
pub use wait::{Progress, wait};
