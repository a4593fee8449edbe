//! The ways to reach the studio's pages, and plain HTTP to look at them without a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::support::Project;

/// A running `evalctl studio`.
pub struct Studio {
    process: Child,
    pub url: String,
    /// As `127.0.0.1:port`.
    pub address: String,
}

impl Studio {
    pub fn start(project: &Project) -> Self {
        let mut process = project
            .command(&["studio", "--port", "0", "--json"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut documents =
            serde_json::Deserializer::from_reader(process.stdout.as_mut().unwrap()).into_iter();
        let printed: serde_json::Value = documents.next().unwrap().unwrap();
        let url = printed["url"].as_str().unwrap().to_owned();
        Self {
            process,
            address: url
                .trim_start_matches("http://")
                .trim_end_matches('/')
                .to_owned(),
            url,
        }
    }

    pub fn get(&self, path: &str) -> HttpResponse {
        request(&self.address, &format!("GET /{path}"), &self.address, "")
    }

    /// How much it has read, from files and sockets alike.
    #[cfg(target_os = "linux")]
    pub fn bytes_read(&self) -> u64 {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", self.process.id())).unwrap();
        counters
            .lines()
            .find_map(|line| line.strip_prefix("rchar: "))
            .unwrap()
            .parse()
            .unwrap()
    }
}

impl Drop for Studio {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct HttpResponse {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

/// Sends `line`, a method and a path, exactly as written.
pub fn request(address: &str, line: &str, host: &str, body: &str) -> HttpResponse {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(
        stream,
        "{line} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader).to_lowercase();
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    let mut body = String::new();
    reader.take(length).read_to_string(&mut body).unwrap();
    HttpResponse {
        status: head[9..12].parse().unwrap(),
        head,
        body,
    }
}

fn read_head(reader: &mut impl BufRead) -> String {
    reader
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Runs `studio build`, and returns the folder.
pub fn build(project: &Project) -> PathBuf {
    project
        .evalctl(&["studio", "build", "--out", "site"])
        .expect_exit(0);
    project.root().join("site")
}

/// Serves a folder's files below a sub-path, as a static host would, and returns the address of
/// that path.
pub fn host(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/team/evals/", listener.local_addr().unwrap());
    let answer = move |mut stream: TcpStream| {
        let head = read_head(&mut BufReader::new(&stream));
        let path = head
            .split(' ')
            .nth(1)
            .and_then(|path| path.strip_prefix("/team/evals/"))?;
        let content = std::fs::read(folder.join(path)).ok()?;
        let kinds = [
            ("css", "text/css"),
            ("js", "text/javascript"),
            ("svg", "image/svg+xml"),
            ("html", "text/html"),
        ];
        let (_, kind) = kinds.into_iter().find(|(end, _)| path.ends_with(end))?;
        write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n")
            .and_then(|()| stream.write_all(&content))
            .ok()
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || answer(stream));
        }
    });
    url
}
