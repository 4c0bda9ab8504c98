//! An HTTP server whose answers a test chooses, and the program pointed at it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

/// A status and a body, or `None` to hang up. The status 0 breaks off in the middle of a good
/// answer.
pub type Reply = Option<(u16, Value)>;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Option<String>,
    pub authorization: String,
    pub body: Value,
    /// The body as it came.
    pub text: String,
}

pub struct Server {
    pub url: String,
    pub journal: tempfile::TempDir,
}

pub fn list(items: &[Value], next: &str) -> (u16, Value) {
    (
        200,
        json!({"items": items, "metadata": {"continue": next, "resourceVersion": "1"}}),
    )
}

fn read(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let head: Vec<String> = stream
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
        .unwrap_or(0);
    let authorization = head
        .iter()
        .find_map(|line| line.strip_prefix("authorization: "));
    let text = std::io::read_to_string(stream.take(length)).ok()?;

    let mut words = head.first()?.split(' ');
    let method = words.next()?;
    let target = words.next()?;
    let (path, query) = target
        .split_once('?')
        .map_or((target, None), |(path, query)| {
            (path, Some(query.to_owned()))
        });
    Some(Request {
        method: method.to_owned(),
        path: path.to_owned(),
        query,
        authorization: authorization.unwrap_or_default().to_owned(),
        body: serde_json::from_str(&text).unwrap_or_default(),
        text,
    })
}

impl Server {
    pub fn new(mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let Some((status, body)) = read(&mut stream).and_then(|request| answer(&request))
                else {
                    continue;
                };

                let body = body.to_string();
                let (status, length) = if status == 0 {
                    (200, body.len() + 1)
                } else {
                    (status, body.len())
                };
                let head = format!(
                    "HTTP/1.1 {status} X\r\nretry-after: 0\r\nconnection: \
                     close\r\ncontent-length: {length}"
                );
                let _ = write!(stream.get_mut(), "{head}\r\n\r\n{body}");
            }
        });
        Self {
            url,
            journal: tempfile::tempdir().unwrap(),
        }
    }

    pub fn start(&self, line: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unwedge"));
        command.args(line.split(' ')).args(["--server", &self.url]);
        command
            .env("KUBECONFIG", "/no/such/kubeconfig")
            .env("UNWEDGE_JOURNAL", self.journal.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// The exit status, and all that was printed.
    pub fn run(&self, line: &str) -> (i32, String) {
        finish(self.start(line))
    }
}

pub fn finish(child: Child) -> (i32, String) {
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap_or(-1),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}
