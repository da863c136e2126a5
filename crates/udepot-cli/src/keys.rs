//! `get`, `put`, `increment` and `delete`, which work on one key.

use std::ffi::OsStr;
use std::io::{self, BufReader, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use udepot_core::{Condition, Expiry, PutOptions};

use crate::arguments::{Delete, Get, KeyIn, PoolIn, Put};
use crate::console::{Console, printable};
use crate::exit::{Failure, Status};
use crate::files::{BUFFER_BYTES, input};
use crate::line::Line;
use crate::output::Output;

fn decode(key: &OsStr, is_base64: bool) -> Result<Vec<u8>, Failure> {
    if !is_base64 {
        return Ok(key.as_bytes().to_vec());
    }
    let decoded = BASE64_STANDARD.decode(key.as_bytes());
    decoded.map_err(|error| Failure(Status::Usage, format!("the key is not base64: {error}")))
}

impl KeyIn {
    pub(crate) fn bytes(&self) -> Result<Vec<u8>, Failure> {
        decode(&self.key, self.base64)
    }
}

impl Delete {
    /// The key, or else the prefix.
    pub(crate) fn bytes(&self) -> Result<Vec<u8>, Failure> {
        decode(self.key.as_deref().or(self.prefix.as_deref()).unwrap_or_default(), self.base64)
    }
}

fn absent(key: &[u8]) -> Failure {
    Failure(Status::Absent, format!("the key \"{}\" is absent", printable(key)))
}

fn condition(version: Option<u64>) -> Condition {
    version.map_or(Condition::Always, |version| Condition::Version(version.into()))
}

pub(crate) fn get(get: &Get, console: &Console) -> Result<Status> {
    let (PoolIn { store, pool }, key) = (&get.key.pool, get.key.bytes()?);
    let reader = store.read()?.pool(pool)?.reader(&key)?.ok_or_else(|| absent(&key))?;
    let end =
        get.length.map_or(u64::MAX, |length| get.offset.saturating_add(length)).min(reader.len());
    let mut output = Output::standard(console)?;
    if console.json {
        let line = Line::of_key(pool, &key).with_version(reader.version().into());
        line.write_value(&reader, get.offset.min(end)..end, &mut output)?;
    } else {
        reader.parts(get.offset..end).try_for_each(|part| anyhow::Ok(output.write_all(&part?)?))?;
    }
    output.finish().map(|()| Status::Done)
}

pub(crate) fn put(put: &Put, console: &Console) -> Result<Status> {
    let (PoolIn { store, pool }, key) = (&put.key.pool, put.key.bytes()?);
    let options = PutOptions::new()
        .flags(put.flags)
        .expiry(put.ttl.map_or(Expiry::Never, Expiry::After))
        .condition(if put.if_absent { Condition::Absent } else { condition(put.if_version) });
    let (version, bytes) = store.change(|store| {
        let mut writer = store.pool(pool)?.writer(&key, options)?;
        let bytes = match &put.value {
            Some(value) => io::copy(&mut value.as_bytes(), &mut writer)?,
            None => {
                let (source, _bar) = input(&put.file, "Storing")?;
                io::copy(&mut BufReader::with_capacity(8 * BUFFER_BYTES, source), &mut writer)?
            }
        };
        Ok((writer.finish()?, bytes))
    })?;
    console.say(json!({ "version": u64::from(version), "bytes": bytes }), "")?;
    Ok(Status::Done)
}

pub(crate) fn increment(at: &KeyIn, amount: i64, console: &Console) -> Result<Status> {
    let (PoolIn { store, pool }, key) = (&at.pool, at.bytes()?);
    let sum = store.change(|store| store.pool(pool)?.increment(&key, amount))?;
    console.say(json!({ "number": sum }), sum)?;
    Ok(Status::Done)
}

pub(crate) fn delete(at: &Delete, console: &Console) -> Result<Status> {
    let (PoolIn { store, pool }, key) = (&at.pool, at.bytes()?);
    if !store.change(|store| store.pool(pool)?.delete_if(&key, condition(at.if_version)))? {
        return Err(absent(&key).into());
    }
    console.say(json!({ "deleted": true }), "")?;
    Ok(Status::Done)
}
