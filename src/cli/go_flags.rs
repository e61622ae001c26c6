//! The command lines of the Go programs that `injector` and `nanny` replace.

use std::ffi::OsString;

use clap::{ArgAction, Args};

use super::daemon::Logging;

/// Go takes `-flag` for `--flag`.
pub fn with_two_dashes(mut arguments: Vec<OsString>, command: &clap::Command) -> Vec<OsString> {
    let name = arguments.get(1).filter(|name| *name == "injector" || *name == "nanny");
    let Some(role) = name.and_then(|name| command.find_subcommand(name)) else { return arguments };
    for argument in &mut arguments {
        let flag = argument.to_str().and_then(|text| text.strip_prefix('-')?.split('=').next());
        if flag.is_some()
            && role.get_arguments().any(|known| {
                known.get_long() == flag
                    || known.get_all_aliases().into_iter().flatten().any(|alias| Some(alias) == flag)
            })
        {
            *argument = [OsString::from("-"), argument.clone()].into_iter().collect();
        }
    }
    arguments
}

/// Logs always go to standard error, so of glog's flags only the verbosity does anything.
#[derive(Args)]
pub struct GoLogging {
    /// 4 or more is --log-level=debug
    #[arg(long = "v", env = "LOG_LEVEL", default_value_t = 0, value_name = "NUMBER")]
    verbosity: u8,
    #[arg(long, hide = true, aliases = ["alsologtostderr", "skip_headers", "add_dir_header"], action = ArgAction::Append, num_args = 0..=1, require_equals = true)]
    logtostderr: Vec<String>,
    #[arg(long, hide = true, aliases = ["vmodule", "log_dir", "log_file", "log_backtrace_at"])]
    stderrthreshold: Vec<String>,
    #[command(flatten)]
    logging: Logging,
}

impl GoLogging {
    pub fn start(&self) {
        self.logging.start_verbosely(self.verbosity >= 4);
    }
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("write true or false".into()),
    }
}
