//! Tests of the real binary, over loopback. They are one executable so that it is linked once.

mod cache;
mod command_line;
mod commands;
mod failures;
mod fixture;
mod lifecycle;
mod limits;
mod meta;
mod pipelining;
mod security;
