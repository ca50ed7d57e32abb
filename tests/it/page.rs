//! Tests of `--ui`: what the page's server answers, and what it refuses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::command::TestFolder;

/// A job that watches the folder `in` for ever. The name of its table needs escaping in a metric's label.
const WATCHING_JOB: &str = "
    CREATE TABLE `a\"b\\c` (n INT) WITH ('path' = 'in', 'format' = 'json', 'json.ignore-parse-errors' = 'true',
                                          'source.monitor-interval' = '20ms');
    SELECT * FROM `a\"b\\c`";

/// A running [`WATCHING_JOB`] that serves its page on a free loopback port. Dropping it kills the process.
struct ServedJob {
    child: Child,
    address: String,
    folder: TestFolder,
}

impl ServedJob {
    /// Starts the job, with one row in its input and with these further `options`.
    fn start(options: &[&str]) -> Self {
        let folder = TestFolder::new();
        folder.write("in/1.json", "{\"n\": 1}\n");
        let mut command = folder.command(&["run", "-e", WATCHING_JOB, "--ui", "0"]);
        let mut child = command.args(options).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut announcement = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut announcement).unwrap();
        let address = announcement.split('/').nth(2).unwrap_or_default().to_owned();
        let job = Self { child, address, folder };
        assert!(job.address.starts_with("127.0.0.1:"), "{announcement}");
        job
    }

    /// Adds a file to the watched folder, all at once.
    fn add_input(&self, name: &str, contents: &str) {
        self.folder.write("in/.new", contents);
        std::fs::rename(self.folder.path("in/.new"), self.folder.path("in").join(name)).unwrap();
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.address).unwrap()
    }

    /// Sends `request` as it is, and returns the whole response.
    fn send(&self, request: &str) -> String {
        let mut stream = self.connect();
        stream.write_all(request.as_bytes()).unwrap();
        read_until_closed(stream)
    }

    fn get(&self, path: &str) -> String {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n", self.address))
    }

    /// Requests `path` until the response holds `text`, and returns that response's body.
    fn wait_for(&self, path: &str, text: &str) -> String {
        let started = Instant::now();
        loop {
            let response = self.get(path);
            if response.contains(text) {
                let (_, body) = response.split_once("\r\n\r\n").unwrap();
                return body.to_owned();
            }
            assert!(started.elapsed() < Duration::from_secs(60), "{text:?} never came: {response}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for ServedJob {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn read_until_closed(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn status_code(response: &str) -> u16 {
    let status = response.strip_prefix("HTTP/1.").and_then(|rest| rest.split(' ').nth(1));
    status.unwrap_or_else(|| panic!("not a response: {response}")).parse().unwrap()
}

#[track_caller]
fn assert_common_headers(response: &str) {
    for header in [
        "content-security-policy: default-src 'none'; script-src 'self';",
        "x-content-type-options: nosniff\r\n",
        "cross-origin-resource-policy: same-origin\r\n",
        "referrer-policy: no-referrer\r\n",
        "cache-control: no-store\r\n",
        "allow: GET\r\n",
    ] {
        assert!(response.contains(&format!("\r\n{header}")), "{header:?} is not in: {response}");
    }
}

#[test]
fn every_route_has_its_media_type_and_the_common_headers() {
    let job = ServedJob::start(&[]);
    for (path, media_type) in [
        ("/", "text/html"),
        ("/page.css", "text/css"),
        ("/page.js", "text/javascript"),
        ("/icon.svg", "image/svg+xml"),
        ("/status.json", "application/json"),
        ("/metrics", "text/plain; version=0.0.4"),
        ("/healthz", "text/plain"),
    ] {
        let response = job.get(path);
        assert_eq!(status_code(&response), 200, "{path}");
        assert!(
            response.contains(&format!("\r\ncontent-type: {media_type}; charset=utf-8\r\n")),
            "{response}"
        );
        assert_common_headers(&response);
    }
}

#[test]
fn metrics_have_their_prefix_and_escaped_labels() {
    let job = ServedJob::start(&[]);
    let metrics = job.wait_for("/metrics", "\nsakia_rows_written_total 1\n");
    assert!(metrics.contains(r#"a\"b\\c"} 1"#), "{metrics}");
    for sample in metrics.lines().filter(|line| !line.starts_with("# ")) {
        let (name, value) = sample.rsplit_once(' ').unwrap();
        assert!(name.starts_with("sakia_") && value.parse::<f64>().is_ok(), "{sample}");
    }
    assert!(job.get("/healthz?probe").ends_with("\r\n\r\nok\n"));
}

#[cfg(feature = "cluster")]
#[test]
fn metrics_cover_every_worker() {
    let workers = crate::workers::WorkerProcesses::start(2);
    let job = ServedJob::start(&[&workers.workers_argument()]);
    job.wait_for("/metrics", "\nsakia_rows_written_total 1\n");
    job.add_input("2.json", "{\"n\": 2}\n{\"n\": 3}\n");
    let metrics = job.wait_for("/metrics", "\nsakia_rows_written_total 3\n");
    for (url, rows) in workers.urls.iter().zip([1, 2]) {
        let sample = format!("sakia_worker_rows_read_total{{worker=\"{url}\"}} {rows}\n");
        assert!(metrics.contains(&sample), "{metrics}");
        assert!(job.get("/status.json").contains(url));
    }
}

#[test]
fn only_the_latest_rejected_rows_are_listed_and_long_ones_are_truncated() {
    let job = ServedJob::start(&[]);
    job.add_input("2.json", &"{\"n\": \"x\"}\n".repeat(500));
    job.wait_for("/status.json", "2.json:1");
    job.add_input("3.json", &format!("{{\"n\": \"latest{}\"}}\n", "é".repeat(9000)));
    job.wait_for("/status.json", "3.json:1");
    let status: Value = serde_json::from_str(&job.wait_for("/status.json", "\"bad_records\":501")).unwrap();
    let rejected = status["view"]["rejected"].as_array().unwrap();
    assert!(rejected.len() <= 30, "{rejected:?}");
    let newest = rejected[0]["row"].as_str().unwrap();
    assert!(newest.contains("latest"), "{newest}");
    assert_eq!(newest.chars().count(), 501);
}

#[test]
fn the_server_answers_only_get_requests_that_name_a_loopback_host() {
    let job = ServedJob::start(&[]);
    for (request, status) in [
        ("GET / HTTP/1.1\r\nhost: localhost:1\r\n\r\n", 200),
        ("GET / HTTP/1.1\r\nHost: [::1]:1\r\n\r\n", 200),
        ("GET /status.json HTTP/1.1\r\nHost: localhost.example\r\n\r\n", 403),
        ("GET /status.json HTTP/1.1\r\nHost: 127.0.0.1.example:1\r\n\r\n", 403),
        ("GET /missing HTTP/1.1\r\nHost: localhost.example\r\n\r\n", 403),
        ("GET /in/1.json HTTP/1.0\r\n\r\n", 404),
        ("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999999999\r\n\r\nx", 405),
        ("HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n", 405),
    ] {
        let response = job.send(request);
        assert_eq!(status_code(&response), status, "{request:.80}: {response}");
        assert_common_headers(&response);
    }
    let long_path = format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(40_000));
    let unfinished_long_header = format!("GET / HTTP/1.1\r\nCookie: {}", "a".repeat(40_000));
    assert_eq!(status_code(&job.send(&long_path)), 431);
    assert_eq!(status_code(&job.send(&unfinished_long_header)), 431);
    assert_eq!(status_code(&job.send("hello\r\n\r\n")), 400);
    let _silent_client = job.connect();
    assert_eq!(status_code(&job.get("/healthz")), 200);
}

#[test]
fn a_client_that_closes_its_sending_side_still_gets_the_response() {
    let job = ServedJob::start(&[]);
    let mut stream = job.connect();
    stream.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(status_code(&read_until_closed(stream)), 200);
}

#[test]
fn a_request_waits_while_silent_clients_hold_every_connection_until_they_time_out() {
    let job = ServedJob::start(&[]);
    let started = Instant::now();
    let silent_clients: Vec<TcpStream> = (0..32).map(|_| job.connect()).collect();
    assert_eq!(status_code(&job.get("/healthz")), 200);
    assert!(started.elapsed() >= Duration::from_secs(5));
    for client in silent_clients {
        assert_eq!(read_until_closed(client), "");
    }
}

#[test]
fn an_address_that_cannot_be_served_is_refused_before_the_job() {
    let folder = TestFolder::new();
    let occupied = TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [occupied.local_addr().unwrap().port().to_string(), "99999".to_owned()] {
        let output = folder.run("SELECT 1", &["--ui", &address]);
        output.assert_exit(2, &["--ui", &address]);
        assert_eq!(output.stdout, "");
    }
}
