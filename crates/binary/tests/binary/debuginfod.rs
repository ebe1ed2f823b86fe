//! The debuginfod client, against a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use perfx_binary::{BuildId, Debuginfod, Locator, Settings};
use perfx_testkit::Scratch;

use crate::fixtures::{build, has, project, with_id};

/// Serves the folder `served`, and keeps what was asked for after the build id.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(scratch: &Scratch) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}/", listener.local_addr().unwrap()), requests: Arc::default() };
        let (folder, requests) = (scratch.path("served"), Arc::clone(&server.requests));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let resource = head[0].split(' ').nth(1).unwrap().splitn(4, '/').last().unwrap();
                requests.lock().unwrap().push(resource.into());
                let (status, body) = std::fs::read(folder.join(resource)).map_or((404, vec![]), |body| (200, body));
                let head =
                    format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        server
    }

    fn client(&self, scratch: &Scratch) -> Debuginfod {
        Debuginfod::new(&self.url, scratch.path("cache")).unwrap()
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn asking(client: Debuginfod) -> Locator {
    Locator::new(Settings { debuginfod: Some(client), ..Settings::default() })
}

#[test]
fn programs_debug_files_and_sources_are_fetched_once() {
    let scratch = project();
    let (id, server) = (build(&scratch), Server::start(&scratch));
    scratch.write("served/source/src/a%20b.c", "text");
    scratch.sh("objcopy --only-keep-debug prog served/debuginfo; strip prog -o served/executable; rm prog");
    let received = Arc::new(AtomicU64::new(0));
    for expected in [&["executable", "debuginfo", "source/src/a%20b.c"][..], &[]] {
        let (mut client, sum) = (server.client(&scratch), Arc::clone(&received));
        client.progress =
            Some(Box::new(move |at| _ = sum.fetch_add(at.received * u64::from(at.finished), Ordering::Relaxed)));
        let image = asking(client).open(&with_id(&scratch.path("prog"), &id)).unwrap();
        assert!(has(&image, "heavy") && image.debug_info().is_some());
        assert_eq!(std::fs::read(image.fetch_source(Path::new("/src/x/../a b.c")).unwrap()).unwrap(), b"text");
        assert_eq!(server.take_requests(), expected);
    }
    assert_eq!(scratch.sh(&format!("cat cache/{id}/* | wc -c")).trim(), received.load(Ordering::Relaxed).to_string());
}

#[test]
fn names_alone_ask_nothing_and_misses_are_remembered_for_a_while() {
    let scratch = project();
    let (id, server) = (build(&scratch), Server::start(&scratch));
    scratch.sh("strip -g prog");
    let image = || asking(server.client(&scratch)).open(&with_id(&scratch.path("prog"), &id)).unwrap();
    assert!(has(&image(), "heavy") && server.take_requests().is_empty());
    assert!(image().debug_info().is_none() && image().debug_info().is_none());
    assert_eq!(server.take_requests(), ["debuginfo"]);
    scratch.write("cache/cache_miss_s", "0\n");
    assert!(image().debug_info().is_none());
    assert_eq!(server.take_requests(), ["debuginfo"]);
}

#[test]
fn another_build_or_too_large_a_file_is_not_kept() {
    let scratch = project();
    let (id, server) = (build(&scratch), Server::start(&scratch));
    scratch.sh("mkdir served; gcc -g -DNAME=other main.c -o served/debuginfo; strip prog");
    for (max_size, complaint) in [(u64::MAX, "another file"), (100, "larger")] {
        let mut client = server.client(&scratch);
        client.max_size = max_size;
        let locator = asking(client);
        assert!(!has(&locator.open(&with_id(&scratch.path("prog"), &id)).unwrap(), "other"));
        assert!(locator.settings().debuginfod.as_ref().unwrap().failures()[0].contains(complaint));
        assert_eq!(scratch.sh("find cache -type f"), "");
    }
}

#[test]
fn a_silent_server_is_given_up_after_one_time_out() {
    let (scratch, silent) = (Scratch::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut client =
        Debuginfod::new(&format!("http://{}", silent.local_addr().unwrap()), scratch.path("cache")).unwrap();
    client.timeout = Duration::from_millis(300);
    let id = BuildId::from_hex("abcd").unwrap();
    assert_eq!(["/a.c", "/b.c"].map(|path| client.source(&id, Path::new(path))), [None, None]);
    assert!(client.failures()[0].contains("silent for 0.3 s") && !scratch.path("cache").exists());
    silent.set_nonblocking(true).unwrap();
    assert!(silent.incoming().map_while(Result::ok).count() <= 1);
}
