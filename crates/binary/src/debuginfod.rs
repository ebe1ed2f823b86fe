//! A debuginfod client, which shares its cache with gdb and elfutils:
//! `CACHE/BUILD-ID/{debuginfo,executable,source…}`, where an empty file remembers that no server had it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::draft::write_whole;
use crate::file::under;
use crate::{BuildId, ElfError, ElfFile};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_MAX_SIZE: u64 = 16 << 30;
/// How long a miss is remembered, unless the cache's `cache_miss_s` says otherwise.
const DEFAULT_MISS_SECONDS: u64 = 600;
/// The longest name that file systems take.
const MAX_FILE_NAME: usize = 255;

/// How far a download is.
#[derive(Clone, Copy, Debug)]
pub struct Download<'a> {
    /// The program or source file that it is for.
    pub subject: &'a Path,
    /// Bytes so far.
    pub received: u64,
    /// Bytes in all, if the server says.
    pub total: Option<u64>,
    /// True in the last call for a request, whether it succeeded or not.
    pub finished: bool,
}

/// Told of downloads, from any thread and of several at once.
pub type Progress = Box<dyn Fn(Download<'_>) + Send + Sync>;

/// The servers to ask, and the cache of their answers.
pub struct Debuginfod {
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// Larger files are refused.
    pub max_size: u64,
    /// Who to tell of downloads.
    pub progress: Option<Progress>,
    servers: Vec<Server>,
    cache: PathBuf,
    agent: OnceLock<ureq::Agent>,
}

struct Server {
    url: String,
    /// Why it could not be reached. It is not asked again, so that it costs one time-out and not one a file.
    unreachable: OnceLock<Failure>,
    /// Why a file that it offered could not be used.
    spoilt: OnceLock<Failure>,
}

/// Why a server gave no file, and what to do about it.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("it stayed silent for {} s; try again later, or raise DEBUGINFOD_TIMEOUT", .0.as_secs_f32())]
    Silent(Duration),
    #[error("{0}; check DEBUGINFOD_URLS")]
    Request(ureq::Error),
    #[error("its file for {} is larger than {limit} bytes; raise DEBUGINFOD_MAXSIZE", subject.display())]
    TooLarge { subject: PathBuf, limit: u64 },
    #[error("its file for {} is refused: {cause}; check DEBUGINFOD_URLS", subject.display())]
    Refused { subject: PathBuf, cause: ElfError },
    #[error("it sent another file for build id {0}; check DEBUGINFOD_URLS")]
    OtherBuild(BuildId),
    #[error("its file cannot be stored: {0}; name another folder with DEBUGINFOD_CACHE_PATH")]
    Cache(#[from] io::Error),
}

/// What to ask for.
struct Request<'a> {
    id: BuildId,
    /// The end of the URL.
    resource: String,
    file_name: String,
    subject: &'a Path,
    is_elf: bool,
}

impl Debuginfod {
    /// A client for the servers in `urls`, which spaces separate. `None` if there are none.
    pub fn new(urls: &str, cache: PathBuf) -> Option<Self> {
        // Fedora puts its signature policy among the URLs.
        let urls = urls.split_whitespace().filter(|url| !url.starts_with("ima:"));
        let server = |url: &str| Server {
            url: url.trim_end_matches('/').into(),
            unreachable: OnceLock::new(),
            spoilt: OnceLock::new(),
        };
        let servers: Vec<Server> = urls.map(server).collect();
        let (timeout, max_size) = (DEFAULT_TIMEOUT, DEFAULT_MAX_SIZE);
        (!servers.is_empty()).then(|| Self {
            timeout,
            max_size,
            progress: None,
            servers,
            cache,
            agent: OnceLock::new(),
        })
    }

    /// The client that `DEBUGINFOD_URLS`, `_CACHE_PATH`, `_TIMEOUT` and `_MAXSIZE` describe.
    pub fn from_env() -> Option<Self> {
        let folder = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let number = |name| std::env::var(name).ok()?.trim().parse::<u64>().ok().filter(|&number| number > 0);
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        let home = std::env::home_dir();
        let cache = folder("DEBUGINFOD_CACHE_PATH")
            .or_else(|| Some(home.as_ref()?.join(".debuginfod_client_cache")).filter(|old| old.is_dir()))
            .or_else(|| {
                Some(folder("XDG_CACHE_HOME").or_else(|| Some(home?.join(".cache")))?.join("debuginfod_client"))
            })?;
        let mut client = Self::new(&urls, cache)?;
        client.timeout = number("DEBUGINFOD_TIMEOUT").map_or(client.timeout, |s| Duration::from_secs(s.min(86_400)));
        client.max_size = number("DEBUGINFOD_MAXSIZE").unwrap_or(client.max_size);
        Some(client)
    }

    /// What has gone wrong so far, a line for each server. A file that a server simply lacks is no failure.
    pub fn failures(&self) -> Vec<String> {
        let failure = |server: &Server| {
            let why = server.unreachable.get().or(server.spoilt.get())?;
            // A URL may hold a password.
            let address = server.url.rsplit('@').next()?;
            Some(format!("debuginfod server {address}: {why}"))
        };
        self.servers.iter().filter_map(failure).collect()
    }

    pub(crate) fn debug_file(&self, id: &BuildId, subject: &Path) -> Option<PathBuf> {
        self.elf("debuginfo", id, subject)
    }

    pub(crate) fn program(&self, id: &BuildId, subject: &Path) -> Option<PathBuf> {
        self.elf("executable", id, subject)
    }

    fn elf(&self, kind: &str, id: &BuildId, subject: &Path) -> Option<PathBuf> {
        self.fetch(&Request { id: id.unpadded(), resource: kind.into(), file_name: kind.into(), subject, is_elf: true })
    }

    /// A copy of a source file of a build, by the full path that its debug information gives.
    pub fn source(&self, id: &BuildId, path: &Path) -> Option<PathBuf> {
        let (mut resource, mut file_name) = (String::from("source"), String::from("source"));
        for &byte in under(Path::new("/"), path).as_os_str().as_encoded_bytes() {
            let is_plain = byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
            let escaped = if is_plain { char::from(byte).to_string() } else { format!("%{byte:02X}") };
            file_name += if byte == b'/' { "##" } else { &escaped };
            resource += &escaped;
        }
        if file_name.len() > MAX_FILE_NAME {
            let tail = &file_name[file_name.len() - MAX_FILE_NAME / 2..];
            file_name = format!("source-{:08x}-{tail}", libdeflater::crc32(file_name.as_bytes()));
        }
        self.fetch(&Request { id: id.unpadded(), resource, file_name, subject: path, is_elf: false })
    }

    fn fetch(&self, request: &Request<'_>) -> Option<PathBuf> {
        let path = self.cache.join(request.id.to_string()).join(&request.file_name);
        match path.metadata() {
            Ok(cached) if cached.len() > 0 => return Some(path),
            Ok(miss) if miss.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age < self.miss_lifetime())) => {
                return None;
            }
            _ => {}
        }
        let mut all_lack_it = true;
        for server in &self.servers {
            let answer = if server.unreachable.get().is_none() { self.ask(server, request, &path) } else { None };
            match answer {
                Some(true) => return Some(path),
                Some(false) => {}
                None => all_lack_it = false,
            }
        }
        if all_lack_it {
            // Without the mark, we merely ask again next time.
            let _ = write_whole(&path, |_| io::Result::Ok(()));
        }
        None
    }

    fn miss_lifetime(&self) -> Duration {
        let stated = fs::read_to_string(self.cache.join("cache_miss_s")).ok().and_then(|text| text.trim().parse().ok());
        Duration::from_secs(stated.unwrap_or(DEFAULT_MISS_SECONDS))
    }

    /// Whether the server had the file, which is then at `path`. `None` if that is still unknown.
    fn ask(&self, server: &Server, request: &Request<'_>, path: &Path) -> Option<bool> {
        let mut download = Download { subject: request.subject, received: 0, total: None, finished: false };
        self.report(download);
        let url = format!("{}/buildid/{}/{}", server.url, request.id, request.resource);
        let mut call = self.agent().get(url);
        // A proxy would take these names for itself.
        if matches!(call.uri_ref().and_then(|uri| uri.host()), Some("localhost" | "127.0.0.1" | "[::1]")) {
            call = call.config().proxy(None).build();
        }
        let answer = call.call();
        let has_answered = matches!(answer, Ok(_) | Err(ureq::Error::StatusCode(_)));
        let outcome = match answer {
            Ok(response) => {
                download.total = response.body().content_length();
                let body = response.into_body().into_reader();
                write_whole(path, |file| self.receive(body, file, request, &mut download)).map(|()| true)
            }
            Err(ureq::Error::StatusCode(404)) => Ok(false),
            Err(error) => Err(self.failure_of(error)),
        };
        self.report(Download { finished: true, ..download });
        let is_there = has_answered && !matches!(outcome, Err(Failure::Silent(_)));
        outcome.map_err(|failure| if is_there { &server.spoilt } else { &server.unreachable }.set(failure)).ok()
    }

    fn failure_of(&self, error: ureq::Error) -> Failure {
        if matches!(error, ureq::Error::Timeout(_)) { Failure::Silent(self.timeout) } else { Failure::Request(error) }
    }

    fn receive(
        &self,
        mut body: impl Read,
        file: &mut File,
        request: &Request<'_>,
        download: &mut Download<'_>,
    ) -> Result<(), Failure> {
        let subject = request.subject.to_owned();
        let mut buffer = vec![0; 256 << 10];
        while let len @ 1.. = body.read(&mut buffer).map_err(|error| self.failure_of(error.into()))? {
            download.received += len as u64;
            if download.received.max(download.total.unwrap_or(0)) > self.max_size {
                return Err(Failure::TooLarge { subject, limit: self.max_size });
            }
            file.write_all(&buffer[..len])?;
            self.report(*download);
        }
        match request.is_elf.then(|| ElfFile::from_file(file, &subject)) {
            Some(Err(cause)) => Err(Failure::Refused { subject, cause }),
            Some(Ok(elf)) if !elf.is_build(&request.id) => Err(Failure::OtherBuild(request.id.clone())),
            _ => Ok(()),
        }
    }

    fn report(&self, download: Download<'_>) {
        if let Some(progress) = &self.progress {
            progress(download);
        }
    }

    fn agent(&self) -> &ureq::Agent {
        self.agent.get_or_init(|| {
            let roots = rustls_native_certs::load_native_certs().certs;
            let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
            #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds and not minutes")]
            let crypto = Arc::new(rustls::crypto::ring::default_provider());
            let tls = TlsConfig::builder()
                .unversioned_rustls_crypto_provider(crypto)
                .root_certs(RootCerts::Specific(Arc::new(roots)));
            let timeout = Some(self.timeout);
            let config = ureq::Agent::config_builder().tls_config(tls.build()).user_agent("perfx");
            let config = config.timeout_resolve(timeout).timeout_connect(timeout).timeout_recv_response(timeout);
            config.timeout_per_write(timeout).timeout_per_read(timeout).build().into()
        })
    }
}
