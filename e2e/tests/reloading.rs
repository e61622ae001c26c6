//! `csi-cm reload`, with shell scripts as the programs. The examples have real ones.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::kit::webhook::serve_tls;
use crate::kit::*;

/// Notes each reload with the content that it finds, and ends with 7 on SIGUSR2.
const PROGRAM: &str =
    "trap 'echo $(cat config/*) >>told' HUP; trap 'exit 7' USR2; echo $$ >pid; while :; do sleep 0.05; done";

struct Bench(tempfile::TempDir);

impl Bench {
    fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        fs::create_dir(bench.path("config")).unwrap();
        bench.write("a", "first");
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path("saving"), text).unwrap();
        fs::rename(self.path("saving"), self.path("config").join(name)).unwrap();
    }

    fn start(&self, command: &[&str]) -> Process {
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        // Under nohup, a shell could not trap SIGHUP.
        Process::spawn(Command::new("env").arg("--default-signal=HUP").args(command).current_dir(&self.0).stderr(log))
    }

    fn reload(&self, arguments: &[&str]) -> Process {
        let reload = self.start(&[&[CSI_CM, "reload", "--watch", "config"], arguments].concat());
        self.wait_for_log("read the files", 1);
        reload
    }

    #[track_caller]
    fn wait_for_log(&self, words: &str, count: usize) {
        wait_until(words, || fs::read_to_string(self.path("log")).unwrap().matches(words).count() >= count);
    }

    #[track_caller]
    fn wait_until_told(&self, lines: &str) {
        wait_for(lines.to_owned(), || fs::read_to_string(self.path("told")).unwrap_or_default());
    }
}

#[test]
fn a_wrapped_program_gets_one_notice_per_good_change_and_its_signals_and_status_pass() {
    let bench = Bench::new();
    let mut wrapper = bench.reload(&["--check", "sh -c '! grep -q bad config/*'", "--", "sh", "-c", PROGRAM]);
    bench.write("a", "second");
    bench.wait_until_told("second\n");
    bench.write("a", "bad");
    bench.wait_for_log("the check failed", 1);
    bench.write("a", "second");
    bench.wait_for_log("read the files", 4);
    fs::write(bench.path("config/.a.swp"), "an editor's").unwrap();
    bench.write("b", "-added");
    bench.wait_until_told("second\nsecond-added\n");
    fs::remove_file(bench.path("config/a")).unwrap();
    bench.wait_until_told("second\nsecond-added\n-added\n");
    wrapper.signal(Signal::SIGUSR2);
    assert_eq!(wrapper.wait().code(), Some(7));

    let status = |program: &[&str]| {
        bench.start(&[&[CSI_CM, "reload", "--watch", "config", "--"], program].concat()).wait().code()
    };
    assert_eq!([status(&["sh", "-c", "kill -KILL $$"]), status(&["no-such-program"])], [Some(137), Some(127)]);
}

#[test]
fn a_notice_waits_for_its_process_be_it_found_by_pid_file_or_by_name() {
    for (flag, cause) in
        [("--pid-file=pid", "cannot read pid"), ("--process=a-shell-with-a-long-name", "no process is named")]
    {
        let bench = Bench::new();
        std::os::unix::fs::symlink("/bin/sh", bench.path("a-shell-with-a-long-name")).unwrap();
        let _reload = bench.reload(&[flag]);
        bench.write("a", "second");
        bench.wait_for_log(cause, 1);
        let slow_start = format!("echo $$ >pid; until test -e go; do sleep 0.05; done; {PROGRAM}");
        let _program = bench.start(&[bench.path("a-shell-with-a-long-name").to_str().unwrap(), "-c", &slow_start]);
        bench.wait_for_log("does not handle SIGHUP yet", 1);
        fs::write(bench.path("go"), "").unwrap();
        bench.wait_until_told("second\n");
    }
}

#[test]
fn a_url_is_called_until_it_answers_with_success() {
    use std::io::{BufRead, BufReader, Write};
    let (bench, server) = (Bench::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let _reload = bench.reload(&["--method=put", "--url", &format!("http://{}/reload", server.local_addr().unwrap())]);
    bench.write("a", "second");
    for status in [500, 204] {
        let (mut client, _) = server.accept().unwrap();
        let head: Vec<_> =
            BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "PUT /reload HTTP/1.1");
        write!(client, "HTTP/1.1 {status} -\r\ncontent-length: 0\r\n\r\n").unwrap();
    }
    bench.wait_for_log("told the program", 1);
}

#[test]
fn a_missing_path_holds_up_no_other_and_a_check_that_hangs_is_ended_with_its_children() {
    let bench = Bench::new();
    let check = "sh -c 'test -e child || { sleep 1000 & echo $! >child; wait; }'";
    let _wrapper = bench.reload(&["--watch=missing", "--timeout=2s", "--check", check, "--", "sh", "-c", PROGRAM]);
    bench.write("a", "second");
    bench.wait_until_told("second\n");
    let child = fs::read_to_string(bench.path("child")).unwrap();
    wait_until("the check's child has ended", || fs::read_link(format!("/proc/{}/exe", child.trim())).is_err());
}

#[test]
fn an_https_url_is_called_only_if_its_certificate_is_trusted() {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (bench, listener) = (Bench::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("--url=https://{}/reload", listener.local_addr().unwrap());
    let routes = axum::Router::new().route("/reload", axum::routing::post(|| async {}));
    let server = serve_tls(listener, &certified, routes);
    fs::write(bench.path("trusted"), stranger.cert.pem()).unwrap();
    let _reload = bench.start(&["env", "SSL_CERT_FILE=trusted", CSI_CM, "reload", "--watch=config", &url]);
    bench.wait_for_log("read the files", 1);
    bench.write("a", "second");
    bench.wait_for_log("invalid peer certificate", 1);
    fs::write(bench.path("trusted"), certified.cert.pem()).unwrap();
    bench.wait_for_log("told the program", 1);
    server.abort();
}
