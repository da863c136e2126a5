//! Tests of the real binary, over loopback. They are one executable so that it is linked once.

mod admin;
mod cache;
mod client;
mod command_line;
mod commands;
mod exposure;
mod fabric;
mod failures;
mod fixture;
mod frames;
mod grpc;
mod host;
mod lifecycle;
mod limits;
mod meta;
mod opening;
mod pipelining;
mod plugins;
mod reconnection;
mod security;
mod settings;
mod shards;
mod slow;
mod tokens;
mod views;
