//! Finds out which workers answer, and refuses those of another version or program.

use std::io::Read;
use std::time::{Duration, Instant};

use datafusion_distributed::GetWorkerInfoRequest;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use url::Url;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::auth::{Access, TOKEN, TURNED_AWAY};
use crate::runtime::JobHandle;
use crate::settings::{Settings, available_cores};
use crate::state::KEY_GROUPS;
use crate::{Error, Result, store};

/// What a process was built from. A driver and its workers must agree in all of it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildInfo {
    version: String,
    /// For a job written in Rust, the name of its binary and what tells one build of it from another.
    job: Option<(String, String)>,
}

/// What a worker says of itself. Later versions keep these fields, so that they can be refused by name.
#[derive(Serialize, Deserialize)]
pub struct Card {
    #[serde(flatten)]
    program: BuildInfo,
    cores: usize,
}

impl BuildInfo {
    pub fn for_sql() -> Self {
        Self { version: env!("CARGO_PKG_VERSION").into(), job: None }
    }

    /// The binary that is running.
    pub fn for_current_binary() -> Result<Self> {
        let describe = || {
            let path = std::env::current_exe()?;
            // The file at that path may have been replaced since.
            let file = std::fs::File::open("/proc/self/exe").or_else(|_| std::fs::File::open(&path))?;
            // Linkers put the identifier of a build, and the sizes of its sections, in the first pages.
            let (length, mut head) = (file.metadata()?.len(), Vec::new());
            file.take(64 << 10).read_to_end(&mut head)?;
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Ok((name, format!("{:016x}", xxh3_64_with_seed(&head, length))))
        };
        let job = describe().map_err(|error: std::io::Error| {
            Error::failed(format!("cannot read this program's binary: {error}"))
        })?;
        Ok(Self { job: Some(job), ..Self::for_sql() })
    }

    pub(super) fn card(&self) -> String {
        let cores = available_cores();
        serde_json::json!(Card { program: self.clone(), cores }).to_string()
    }

    /// A binary is the same under any name.
    fn fits(&self, other: &Self) -> bool {
        let build = |program: &Self| program.job.clone().map(|(_, build)| build);
        self.version == other.version && build(self) == build(other)
    }
}

impl std::fmt::Display for BuildInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.job {
            Some((name, build)) => write!(f, "the job {name} (build {build}) on sakia {}", self.version),
            None => write!(f, "sakia {}", self.version),
        }
    }
}

/// Checks the addresses of workers, and spells each as a URL. `HOST:PORT` stands for plain HTTP.
pub fn parse_worker_urls(written: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<String>> {
    let mut urls = Vec::new();
    for written in written {
        let written = written.as_ref().trim();
        let whole = if written.contains("://") { written.to_owned() } else { format!("http://{written}") };
        let is_bare = |url: &Url| {
            let origin = url.origin().ascii_serialization();
            ["http", "https"].contains(&url.scheme()) && url.as_str().trim_end_matches('/') == origin
        };
        let url = Url::parse(&whole).ok().filter(is_bare).ok_or_else(|| {
            let shown = written
                .rsplit_once('@')
                .map_or(written, |(_, host)| host)
                .split('?')
                .next()
                .unwrap_or_default();
            Error::invalid(format!("'{shown}' is not the address of a worker"))
                .help(format!("write http://HOST:PORT or https://HOST:PORT, and put a token in {TOKEN}"))
        })?;
        let url = url.origin().ascii_serialization();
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

/// For each worker, its cores or why it does not answer.
pub struct Roll(Vec<(String, Result<usize, String>)>);

/// The default parallelism of a job on these workers.
pub fn total_worker_cores(settings: &Settings, program: &BuildInfo) -> Result<usize> {
    let roll = call(settings, program, &Access::from_environment()?)?;
    roll.check_any()?;
    Ok(roll.0.iter().filter_map(|(_, cores)| cores.as_ref().ok()).sum::<usize>().clamp(1, KEY_GROUPS))
}

pub fn call(settings: &Settings, program: &BuildInfo, access: &Access) -> Result<Roll> {
    let (urls, access, timeout) = (settings.workers.clone(), access.clone(), settings.worker_timeout);
    let cards =
        store::spawn_io(async move { Ok(join_all(urls.iter().map(|url| ask(url, &access, timeout))).await) });
    let judge = |(url, card): (&String, Result<String, String>)| {
        let refuse = |cause: String| Error::invalid(format!("the worker {url} {cause}"));
        let cores = match card.map(|card| serde_json::from_str::<Card>(&card)) {
            Err(cause) if cause.contains(TURNED_AWAY) => {
                return Err(
                    refuse(format!("says that {TURNED_AWAY}")).help(format!("set {TOKEN} to the worker's"))
                );
            }
            Err(cause) => Err(cause),
            Ok(Ok(card)) if card.program.fits(program) => Ok(card.cores),
            Ok(card) => {
                let theirs = card.map_or("another program".into(), |card| card.program.to_string());
                let error = refuse(format!("runs {theirs}, and this is {program}"));
                return Err(error.help("start each worker from the same binary as the driver"));
            }
        };
        Ok((url.clone(), cores))
    };
    settings.workers.iter().zip(cards.wait()?).map(judge).collect::<Result<_>>().map(Roll)
}

/// Gives workers that have all gone at once the time to be started again.
pub fn call_until_any(
    settings: &Settings,
    program: &BuildInfo,
    access: &Access,
    control: &JobHandle,
) -> Result<Roll> {
    let started = Instant::now();
    loop {
        let roll = call(settings, program, access)?;
        let can_wait = settings.checkpoint_dir.is_some() && started.elapsed() < settings.worker_timeout;
        if roll.check_any().is_ok() || !can_wait || control.is_stop_requested() {
            return Ok(roll);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

async fn ask(url: &str, access: &Access, timeout: Duration) -> Result<String, String> {
    let asking = async {
        let info = access.dial(url, timeout).await?.get_worker_info(GetWorkerInfoRequest {}).await;
        info.map(|info| info.version).map_err(|error| super::letters::cause(&error))
    };
    tokio::time::timeout(timeout, asking)
        .await
        .unwrap_or_else(|_| Err(format!("it is silent for {timeout:?}")))
}

impl Roll {
    fn absent(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().filter_map(|(url, answer)| Some((url, answer.as_ref().err()?)))
    }

    fn check_any(&self) -> Result<()> {
        if self.absent().count() < self.0.len() {
            return Ok(());
        }
        let causes: String = self.absent().map(|(url, cause)| format!("\n  {url}: {cause}")).collect();
        Err(Error::failed(format!("no worker answers{causes}"))
            .help("start one with: sakia worker --listen ADDR"))
    }

    /// Those that answer. It warns of the rest.
    pub fn answering(self, control: &JobHandle) -> Result<Vec<String>> {
        self.check_any()?;
        for (url, cause) in self.absent() {
            control.warn(&format!("the job runs without the worker {url}, which does not answer: {cause}"));
        }
        Ok(self.0.into_iter().filter(|(_, answer)| answer.is_ok()).map(|(url, _)| url).collect())
    }

    /// Says what became of the `workers` of a job that ended with `loss`.
    pub fn blame(&self, workers: &[String], loss: &Error) -> String {
        let gone: Vec<&str> =
            self.absent().filter(|(url, _)| workers.contains(url)).map(|(url, _)| url.as_str()).collect();
        match gone.len() {
            0 => format!("the connection to a worker broke ({})", loss.message()),
            1 => format!("the worker {} is lost", gone[0]),
            _ => format!("the workers {} are lost", gone.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion_distributed::Worker;
    use tonic::transport::Server;
    use tonic::transport::server::TcpIncoming;

    use super::*;

    #[test]
    fn addresses_become_urls() {
        let spelt = parse_worker_urls(["localhost:7070", " https://One.example:443/ ", "[::1]:9"]).unwrap();
        assert_eq!(spelt, ["http://localhost:7070", "https://one.example", "http://[::1]:9"]);
        for wrong in
            ["", "ftp://one:1", "one:port", "http://one:1/path", "http://me:hush@one:1", "one:1?token=hush"]
        {
            let error = parse_worker_urls([wrong]).unwrap_err().to_string();
            assert!(error.contains("not the address") && !error.contains("hush"), "{error}");
        }
        assert!(parse_worker_urls(["one:1", "http://one:1/"]).unwrap_err().message().contains("twice"));
        assert!(parse_worker_urls([""; 0]).is_err());
    }

    #[test]
    fn a_worker_of_another_version_or_job_is_refused_by_name() {
        let refusal = |card: String| {
            let serving = store::spawn_io(async {
                let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
                let url = format!("http://{}", incoming.local_addr().unwrap());
                let service = Worker::default().with_version(card).into_worker_server();
                tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
                Ok(url)
            });
            let settings = Settings { workers: vec![serving.wait().unwrap()], ..Settings::default() };
            let called = call(&settings, &BuildInfo::for_sql(), &Access::default());
            called.err().map(|error| error.message().replace(&settings.workers[0], "URL"))
        };
        let expected = |theirs: &str| {
            Some(format!("the worker URL runs {theirs}, and this is {}", BuildInfo::for_sql()))
        };
        assert_eq!(refusal(BuildInfo::for_sql().card()), None);
        assert_eq!(refusal(BuildInfo { version: "9.1.0".into(), job: None }.card()), expected("sakia 9.1.0"));
        let job = BuildInfo::for_current_binary().unwrap();
        assert_eq!(refusal(job.card()), expected(&job.to_string()));
        assert_eq!(refusal("4.0".into()), expected("another program"));
    }
}
