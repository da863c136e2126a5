//! An example plugin: values that keep their last 100 versions. Requests are text.
//!
//! | Request | Does | Responds with |
//! |---|---|---|
//! | `save` | Makes the key's value its next version. With `invoke_put`, that is the new value. | Its number |
//! | `get N` | | That version |
//! | `restore N` | Puts that version back, and saves it as the next | Its new number |
//! | `list` | | A line for each version: its number, its time in seconds since 1970, its length |
//!
//! A key's latest value is under the key itself, for any client to read. The history is under keys
//! that start with a zero byte.
#![deny(unsafe_code)]

use std::time::UNIX_EPOCH;

use udepot_plugin::{Context, Plugin, Result};

const KEPT: u64 = 100;
/// The value and its copy must fit one transaction.
const MAX_VALUE_BYTES: usize = 800_000;

/// The plugin.
pub struct Versions;

udepot_plugin::export!(Versions);

/// A version's key. Number 0 holds the number of the latest.
fn place(key: &[u8], number: u64) -> Vec<u8> {
    [b"\0v", &number.to_be_bytes()[..], key].concat()
}

fn number_in(bytes: &[u8]) -> Result<u64> {
    Ok(u64::from_le_bytes(*bytes.first_chunk().ok_or("the history was overwritten")?))
}

async fn latest(context: &mut Context, key: &[u8]) -> Result<u64> {
    context.get(&place(key, 0)).await.map_or(Ok(0), |bytes| number_in(&bytes))
}

async fn get(context: &mut Context, key: &[u8], number: &str) -> Result<Vec<u8>> {
    let missing = || format!("the key has no version {number}");
    let number = number.parse().ok().filter(|&number| number > 0).ok_or_else(missing)?;
    Ok(context.read(&place(key, number), 8, u64::MAX).await.ok_or_else(missing)?)
}

async fn save(context: &mut Context, key: &[u8]) -> Result<Vec<u8>> {
    let value =
        context.read(key, 0, MAX_VALUE_BYTES as u64 + 1).await.ok_or("the key is absent")?;
    if value.len() > MAX_VALUE_BYTES {
        return Err(format!("a version has at most {MAX_VALUE_BYTES} bytes").into());
    }
    let number = latest(context, key).await? + 1;
    let time = context.now().await.duration_since(UNIX_EPOCH)?.as_secs();
    context.put(&place(key, number), &[&time.to_le_bytes()[..], &value].concat()).await;
    context.put(&place(key, 0), &number.to_le_bytes()).await;
    if number > KEPT {
        context.erase(&place(key, number - KEPT)).await;
    }
    Ok(format!("{number}\n").into())
}

async fn list(context: &mut Context, key: &[u8]) -> Result<Vec<u8>> {
    let (latest, mut lines) = (latest(context, key).await?, String::new());
    for number in latest.saturating_sub(KEPT) + 1..=latest {
        let place = place(key, number);
        let time = number_in(&context.read(&place, 0, 8).await.unwrap_or_default())?;
        let bytes = context.len(&place).await.unwrap_or(8) - 8;
        lines += &format!("{number} {time} {bytes}\n");
        // A version never changes, and a hundred of them need not be in memory at once.
        context.release(&place).await;
    }
    Ok(lines.into())
}

impl Plugin for Versions {
    async fn invoke(&self, context: &mut Context, key: &[u8], request: &[u8]) -> Result<()> {
        if key.starts_with(b"\0") {
            return Err("keys that start with a zero byte hold the history".into());
        }
        let request = String::from_utf8_lossy(request).to_ascii_lowercase();
        let response = match request.split_whitespace().collect::<Vec<_>>()[..] {
            ["save"] => save(context, key).await?,
            ["get", number] => get(context, key, number).await?,
            ["restore", number] => {
                let value = get(context, key, number).await?;
                context.put(key, &value).await;
                save(context, key).await?
            }
            ["list"] => list(context, key).await?,
            _ => return Err("the request is one of: save, get N, restore N, list".into()),
        };
        context.respond(&response).await;
        Ok(())
    }
}
