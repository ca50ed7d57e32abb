//! Finds out which of a job's workers answer, and refuses those that run another build.

use std::time::{Duration, Instant};

use datafusion_distributed::GetWorkerInfoRequest;
use futures::future::join_all;
use url::Url;

use super::auth::{BAD_TOKEN_MESSAGE, Credentials, TOKEN_VARIABLE};
use super::build_info::{BuildInfo, WorkerInfo};
use super::transport::client::WorkerConnector;
use super::transport::errors::root_cause_line;
use crate::runtime::JobHandle;
use crate::settings::Settings;
use crate::state::KEY_GROUPS;
use crate::store::spawn_io;
use crate::{Error, Result};

/// The pause between two probes while no worker answers.
const PROBE_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Checks the addresses of workers, and spells each as a URL. `HOST:PORT` stands for plain HTTP.
pub fn parse_worker_urls(addresses: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<String>> {
    let mut urls = Vec::new();
    for address in addresses {
        let url = parse_worker_url(address.as_ref().trim())?;
        if urls.contains(&url) {
            return Err(Error::invalid(format!("the worker {url} is named twice")));
        }
        urls.push(url);
    }
    match urls.len() {
        1..=KEY_GROUPS => Ok(urls),
        count => Err(Error::invalid(format!("a job takes 1 to {KEY_GROUPS} workers, and {count} are named"))),
    }
}

/// Accepts only a scheme, a host and a port.
fn parse_worker_url(address: &str) -> Result<String> {
    let with_scheme = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
    if let Ok(url) = Url::parse(&with_scheme) {
        let origin = url.origin().ascii_serialization();
        if ["http", "https"].contains(&url.scheme()) && url.as_str().trim_end_matches('/') == origin {
            return Ok(origin);
        }
    }
    // The message leaves out a user, a password and a query, which may be secret.
    let without_user = address.rsplit_once('@').map_or(address, |(_, host)| host);
    let shown = without_user.split_once('?').map_or(without_user, |(before_query, _)| before_query);
    Err(Error::invalid(format!("'{shown}' is not the address of a worker"))
        .help(format!("write http://HOST:PORT or https://HOST:PORT, and put a token in {TOKEN_VARIABLE}")))
}

/// The cores of all workers in `settings` that answer, which is the default parallelism of a job on them.
pub fn total_worker_cores(settings: &Settings, build: &BuildInfo) -> Result<usize> {
    let workers = WorkerList::probe(settings, build, &Credentials::from_environment()?)?;
    workers.check_any_answers()?;
    let cores: usize = workers.reachable.iter().map(|worker| worker.cores).sum();
    Ok(cores.clamp(1, KEY_GROUPS))
}

/// The workers of a job, by whether they answered a probe.
#[derive(Default)]
pub struct WorkerList {
    reachable: Vec<ReachableWorker>,
    unreachable: Vec<UnreachableWorker>,
}

/// A worker that has answered, and runs the right build.
struct ReachableWorker {
    url: String,
    cores: usize,
}

/// A worker that has not answered, and why.
struct UnreachableWorker {
    url: String,
    cause: String,
}

impl WorkerList {
    /// Asks every worker in `settings` for its [`WorkerInfo`], all at once. Fails if one refuses the token, or runs
    /// another build than `build`.
    pub fn probe(settings: &Settings, build: &BuildInfo, credentials: &Credentials) -> Result<Self> {
        let urls = settings.workers.clone();
        let connector =
            WorkerConnector { credentials: credentials.clone(), timeout: settings.worker_timeout };
        let requests =
            async move { Ok(join_all(urls.iter().map(|url| request_info(url, &connector))).await) };
        let responses = spawn_io(requests).wait()?;

        let mut list = Self::default();
        for (url, response) in settings.workers.iter().cloned().zip(responses) {
            match response {
                Ok(json) => {
                    let cores = parse_matching_info(&url, &json, build)?.cores;
                    list.reachable.push(ReachableWorker { url, cores });
                }
                Err(cause) if cause.contains(BAD_TOKEN_MESSAGE) => {
                    let error = Error::invalid(format!("the worker {url} says that {BAD_TOKEN_MESSAGE}"));
                    return Err(error.help(format!("set {TOKEN_VARIABLE} to the worker's")));
                }
                Err(cause) => list.unreachable.push(UnreachableWorker { url, cause }),
            }
        }
        Ok(list)
    }

    /// As [`Self::probe`]. If no worker answers and the job has checkpoints, this keeps probing for the worker timeout,
    /// which gives workers that have all gone at once the time to be restarted.
    pub fn probe_until_any_answers(
        settings: &Settings,
        build: &BuildInfo,
        credentials: &Credentials,
        handle: &JobHandle,
    ) -> Result<Self> {
        let started = Instant::now();
        loop {
            let list = Self::probe(settings, build, credentials)?;
            let can_wait = settings.checkpoint_dir.is_some() && started.elapsed() < settings.worker_timeout;
            if !list.reachable.is_empty() || !can_wait || handle.is_stop_requested() {
                return Ok(list);
            }
            std::thread::sleep(PROBE_RETRY_INTERVAL);
        }
    }

    fn check_any_answers(&self) -> Result<()> {
        if !self.reachable.is_empty() {
            return Ok(());
        }
        let causes: String = self
            .unreachable
            .iter()
            .map(|UnreachableWorker { url, cause }| format!("\n  {url}: {cause}"))
            .collect();
        Err(Error::failed(format!("no worker answers{causes}"))
            .help("start one with: sakia worker --listen ADDR"))
    }

    /// The URLs of the workers that answer. This warns of each of the others, and fails if none answers.
    pub fn into_reachable_urls(self, handle: &JobHandle) -> Result<Vec<String>> {
        self.check_any_answers()?;
        for UnreachableWorker { url, cause } in &self.unreachable {
            handle.warn(&format!("the job runs without the worker {url}, which does not answer: {cause}"));
        }
        Ok(self.reachable.into_iter().map(|worker| worker.url).collect())
    }

    /// Says which of the `attempt_workers` are lost, after their attempt has ended with `connection_error`.
    pub fn describe_loss(&self, attempt_workers: &[String], connection_error: &Error) -> String {
        let lost = self.unreachable.iter().filter(|worker| attempt_workers.contains(&worker.url));
        let lost_urls: Vec<&str> = lost.map(|worker| worker.url.as_str()).collect();
        match lost_urls[..] {
            [] => format!("the connection to a worker broke ({})", connection_error.message()),
            [url] => format!("the worker {url} is lost"),
            _ => format!("the workers {} are lost", lost_urls.join(", ")),
        }
    }
}

/// Returns the worker's [`WorkerInfo`] as JSON, or why it does not answer.
async fn request_info(url: &str, connector: &WorkerConnector) -> Result<String, String> {
    let request = async {
        let response = connector.connect(url).await?.get_worker_info(GetWorkerInfoRequest {}).await;
        // The library lets a worker publish one string, which it calls the version.
        response.map(|response| response.version).map_err(|error| root_cause_line(&error))
    };
    match tokio::time::timeout(connector.timeout, request).await {
        Ok(response) => response,
        Err(_) => Err(format!("it is silent for {:?}", connector.timeout)),
    }
}

/// Parses what the worker at `url` says of itself, and fails unless it runs `build`.
fn parse_matching_info(url: &str, json: &str, build: &BuildInfo) -> Result<WorkerInfo> {
    let worker_build = match serde_json::from_str::<WorkerInfo>(json) {
        Ok(info) if info.build.matches(build) => return Ok(info),
        Ok(info) => info.build.to_string(),
        Err(_) => "another program".to_owned(),
    };
    Err(Error::invalid(format!("the worker {url} runs {worker_build}, and this is {build}"))
        .help("start each worker from the same binary as the driver"))
}

#[cfg(test)]
mod tests {
    use datafusion_distributed::Worker;
    use tonic::transport::Server;
    use tonic::transport::server::TcpIncoming;

    use super::*;

    #[test]
    fn addresses_become_urls() {
        let urls = parse_worker_urls(["localhost:7070", " https://One.example:443/ ", "[::1]:9"]).unwrap();
        assert_eq!(urls, ["http://localhost:7070", "https://one.example", "http://[::1]:9"]);
        for wrong in
            ["", "ftp://one:1", "one:port", "http://one:1/path", "http://me:hush@one:1", "one:1?token=hush"]
        {
            let error = parse_worker_urls([wrong]).unwrap_err().to_string();
            assert!(error.contains("not the address") && !error.contains("hush"), "{error}");
        }
        assert!(parse_worker_urls(["one:1", "http://one:1/"]).unwrap_err().message().contains("twice"));
        assert!(parse_worker_urls([""; 0]).is_err());
    }

    /// Starts a worker on loopback that publishes `info`, and returns the message with which a SQL driver refuses it.
    fn refusal_of_worker(info: String) -> Option<String> {
        let start_worker = async {
            let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
            let url = format!("http://{}", incoming.local_addr().unwrap());
            let service = Worker::default().with_version(info).into_worker_server();
            tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
            Ok(url)
        };
        let url = spawn_io(start_worker).wait().unwrap();
        let settings = Settings { workers: vec![url.clone()], ..Settings::default() };
        let error = WorkerList::probe(&settings, &BuildInfo::for_sql(), &Credentials::default()).err()?;
        Some(error.message().replace(&url, "URL"))
    }

    #[test]
    fn a_worker_of_another_version_or_job_is_refused_by_name() {
        let sql = BuildInfo::for_sql();
        let refusal =
            |worker_build: &str| Some(format!("the worker URL runs {worker_build}, and this is {sql}"));
        let newer = BuildInfo { version: "9.1.0".into(), job_binary: None };
        let rust_job = BuildInfo::for_current_binary().unwrap();
        assert_eq!(refusal_of_worker(sql.worker_info_json()), None);
        assert_eq!(refusal_of_worker(newer.worker_info_json()), refusal("sakia 9.1.0"));
        assert_eq!(refusal_of_worker(rust_job.worker_info_json()), refusal(&rust_job.to_string()));
        assert_eq!(refusal_of_worker("4.0".into()), refusal("another program"));
    }

    #[test]
    fn the_worker_info_of_every_version_has_the_same_fields() {
        let info = r#"{"version":"0.0.1","job":["orders","00ff"],"cores":4}"#;
        let refusal = refusal_of_worker(info.into()).unwrap();
        assert!(refusal.contains("runs the job orders (build 00ff) on sakia 0.0.1"), "{refusal}");
    }
}
