//! A CRI server with one pod. Its answers are encoded by hand, from the field numbers in cri-api's
//! `api.proto`.

use std::convert::Infallible;
use std::path::Path;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::tree::{CONTAINER, SANDBOX, UID};

fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.as_ref().to_vec(), &mut bytes);
    bytes
}

fn answer(method: &str, handler: &str) -> Vec<u8> {
    let label = |number, key: &str, value: &str| {
        field(
            number,
            [field(1, format!("io.kubernetes.{key}")), field(2, value)].concat(),
        )
    };
    // Field 6, the state, is the number 1: running.
    let running = vec![6 << 3, 1];
    match method {
        "Version" => [field(2, "cri-o"), field(3, "1.34.0")].concat(),
        "ListPodSandbox" => field(
            1,
            [
                field(1, SANDBOX),
                label(5, "pod.uid", UID),
                field(7, handler),
            ]
            .concat(),
        ),
        "ListContainers" => field(
            1,
            [
                field(1, CONTAINER),
                running,
                label(8, "pod.uid", UID),
                label(8, "container.name", "main"),
            ]
            .concat(),
        ),
        _ => Vec::new(),
    }
}

/// Serves until the test program ends.
pub fn serve(socket: &Path, handler: &'static str) {
    let listener = std::os::unix::net::UnixListener::bind(socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    let respond = move |request: http::Request<_>| async move {
        let message = answer(request.uri().path().rsplit('/').next().unwrap(), handler);
        let frame = [
            &[0],
            &u32::try_from(message.len()).unwrap().to_be_bytes()[..],
            &message,
        ]
        .concat();
        let trailers = [(http::HeaderName::from_static("grpc-status"), 0.into())]
            .into_iter()
            .collect();
        let body = Full::new(Bytes::from(frame))
            .with_trailers(async { Some(Ok::<_, Infallible>(trailers)) });
        http::Response::builder()
            .header("content-type", "application/grpc")
            .body(body)
    };

    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(async {
                let listener = tokio::net::UnixListener::from_std(listener).unwrap();
                while let Ok((stream, _)) = listener.accept().await {
                    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                    tokio::spawn(server.serve_connection(
                        TokioIo::new(stream),
                        hyper::service::service_fn(respond),
                    ));
                }
            });
    });
}
