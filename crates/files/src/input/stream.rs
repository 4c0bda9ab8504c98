//! A log that is too long to hold, read a piece at a time.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Mutex, mpsc};

use super::logs::{Scan, scan};
use super::notebook::Notebook;
use super::walk::Exceeded;

const CHUNK: usize = 1 << 20;

/// Reads a log of any length, on all cores.
pub(super) fn read(
    notebook: &mut Notebook,
    name: &str,
    stream: &mut dyn Read,
    longest_line: usize,
) -> io::Result<()> {
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(16));
    let (jobs, queue) = mpsc::sync_channel::<(Vec<u8>, mpsc::Sender<(Scan, Vec<u8>)>)>(workers);
    let queue = Mutex::new(queue);
    notebook.begin(name, true);
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                while let Some((chunk, answer)) =
                    queue.lock().ok().and_then(|queue| queue.recv().ok())
                {
                    let _ = answer.send((scan(&chunk), chunk));
                }
            });
        }
        let mut answers = VecDeque::new();
        let mut rest = Vec::new();
        let mut spare = Vec::new();
        let ending = loop {
            let mut chunk = std::mem::take(&mut spare);
            let carried = rest.len();
            let result = refill(&mut chunk, &rest, stream);
            rest.clear();
            let is_last = !matches!(result, Ok(CHUNK));
            if memchr::memchr(b'\n', &chunk[carried..]).map_or(chunk.len(), |end| carried + end)
                > longest_line
            {
                break Err(
                    Exceeded(format!("it has a line of more than {longest_line} bytes")).into(),
                );
            }

            if !is_last {
                rest.extend(chunk.drain(memchr::memrchr(b'\n', &chunk).map_or(0, |end| end + 1)..));
            }

            let (answer, receiver) = mpsc::channel();
            answers.extend(jobs.send((chunk, answer)).ok().map(|()| receiver));
            while answers.len() > if is_last { 0 } else { workers * 2 } {
                if let Some((scan, buffer)) = answers
                    .pop_front()
                    .and_then(|receiver: mpsc::Receiver<_>| receiver.recv().ok())
                {
                    notebook.absorb(scan);
                    spare = buffer;
                }
            }

            if is_last {
                break result.map(drop);
            }
        };
        drop(jobs);
        ending
    })
}

/// Leaves `rest` in the buffer, and then all that was read, also after an error. `read_to_end`
/// would zero it first.
fn refill(buffer: &mut Vec<u8>, rest: &[u8], stream: &mut dyn Read) -> io::Result<usize> {
    buffer.resize(rest.len() + CHUNK, 0);
    buffer[..rest.len()].copy_from_slice(rest);
    let mut end = rest.len();
    let mut result = Ok(());
    while end < buffer.len() && result.is_ok() {
        match stream.read(&mut buffer[end..]) {
            Ok(0) => break,
            Ok(count) => end += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => result = Err(error),
        }
    }

    buffer.truncate(end);
    result.map(|()| end - rest.len())
}
