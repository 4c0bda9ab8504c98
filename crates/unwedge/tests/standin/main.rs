//! The program against a small API server on loopback. That stands in where the lab's cannot be
//! made to misbehave on cue, and it needs no root.

mod cluster;
mod controller;
mod harm;
mod kubeconfig;
mod server;
mod unreliable;
