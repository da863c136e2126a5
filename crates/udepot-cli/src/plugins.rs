//! `invoke` and `plugin`.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::HumanBytes;
use pollster::block_on;
use serde_json::{Value, json};
use udepot_ado::{
    MAX_PLUGIN_BYTES, MAX_PLUGIN_REQUEST_BYTES, Options, PluginInfo, PluginOptions, Plugins,
};
use udepot_client::BlockingClient;
use udepot_core::{MAX_RECORD_VALUE_BYTES, Store};

use crate::arguments::{Invoke, PluginCommand, PoolIn};
use crate::console::{Console, printable};
use crate::exit::{Failure, Status};
use crate::files::input;
use crate::output::Output;
use crate::remote::address;
use crate::store::Handle;

/// Acts on the pool in its file, or on its server. What that wrote is then durable.
fn reach<T>(
    PoolIn { store: at, pool }: &PoolIn,
    writes: bool,
    local: impl AsyncFnOnce(&Plugins, &Store) -> udepot_ado::Result<T>,
    remote: impl FnOnce(&BlockingClient) -> udepot_client::Result<T>,
) -> Result<T> {
    if address(&at.path).is_some() {
        let act = |server: &Handle| match server.pool(pool)? {
            Handle::Remote(client) => Ok(remote(&client)?),
            Handle::Local(_) => unreachable!("it is an address"),
        };
        return if writes { at.change(act) } else { act(&at.read()?) };
    }
    let store = at.builder()?.read_only(!writes).open()?.pool(pool)?;
    let result = block_on(local(&Plugins::open(&store, Options::new())?, &store));
    block_on(store.close())?;
    Ok(result?)
}

fn read(path: &Path, what: &str, limit: usize) -> Result<Vec<u8>> {
    let ((source, _bar), mut bytes) = (input(path, "Reading")?, Vec::new());
    source
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {path:?}"))?;
    ensure!(
        bytes.len() <= limit,
        Failure(
            Status::Usage,
            format!("{path:?} has over {limit} bytes, which is the limit for a {what}")
        )
    );
    Ok(bytes)
}

fn given(
    text: &Option<OsString>,
    file: &Option<PathBuf>,
    what: &str,
    limit: usize,
) -> Result<Option<Vec<u8>>> {
    let from_file = file.as_ref().map(|path| read(path, what, limit)).transpose()?;
    Ok(from_file.or(text.as_ref().map(|text| text.as_bytes().to_vec())))
}

pub(crate) fn invoke(invoke: &Invoke, console: &Console) -> Result<Status> {
    ensure!(
        [&invoke.file, &invoke.put_file].iter().any(|file| file.as_deref() != Some(Path::new("-"))),
        Failure(Status::Usage, "only one of --file and --put-file can be standard input".into())
    );
    let key = invoke.key.bytes()?;
    let request = given(&invoke.request, &invoke.file, "request", MAX_PLUGIN_REQUEST_BYTES)?
        .unwrap_or_default();
    let value = given(&invoke.put, &invoke.put_file, "value here", MAX_RECORD_VALUE_BYTES)?;
    let response = reach(
        &invoke.key.pool,
        true,
        async |plugins, pool| match &value {
            Some(value) => plugins.invoke_put(pool, &key, value, &request).await,
            None => plugins.invoke(pool, &key, &request).await,
        },
        |pool| match &value {
            Some(value) => pool.invoke_put(&key, value, &request),
            None => pool.invoke(&key, &request),
        },
    )?;
    if console.json {
        let object = match str::from_utf8(&response) {
            Ok(text) => json!({ "response": text }),
            Err(_) => json!({ "response_base64": BASE64_STANDARD.encode(&response) }),
        };
        console.say(object, "")?;
    } else {
        let mut output = Output::standard(console)?;
        output.write_all(&response)?;
        output.finish()?;
    }
    Ok(Status::Done)
}

pub(crate) fn run(command: &PluginCommand, console: &Console) -> Result<Status> {
    match command {
        PluginCommand::Attach { pool, name, module, ordered_index } => {
            let module = read(module, "module", MAX_PLUGIN_BYTES)?;
            let options = PluginOptions::new().ordered_index(*ordered_index);
            reach(
                pool,
                true,
                async |plugins, pool| plugins.attach(pool, name, &module, options.clone()).await,
                |pool| pool.attach_plugin(name, &module, options.clone()),
            )?;
            console.say(json!({ "attached": name }), "")?;
        }
        PluginCommand::Detach { pool, name } => {
            reach(
                pool,
                true,
                async |plugins, pool| plugins.detach(pool, name).await,
                |pool| pool.detach_plugin(name),
            )?;
            console.say(json!({ "detached": name }), "")?;
        }
        PluginCommand::List { pool } => {
            let plugins = reach(
                pool,
                false,
                async |plugins, pool| plugins.list(pool),
                BlockingClient::plugins,
            )?;
            console.say(
                json!({ "plugins": plugins.iter().map(object).collect::<Value>() }),
                table(&plugins),
            )?;
        }
    }
    Ok(Status::Done)
}

fn object(plugin: &PluginInfo) -> Value {
    json!({
        "name": plugin.name,
        "module_bytes": plugin.module_bytes,
        "ordered_index": plugin.options.has_ordered_index,
    })
}

fn table(plugins: &[PluginInfo]) -> String {
    let row = |module: &str, index: &str, name: &str| format!("{module:>11}  {index:>13}  {name}");
    let rows = plugins.iter().map(|PluginInfo { name, module_bytes, options, .. }| {
        let module = if *module_bytes == 0 {
            "native".into()
        } else {
            HumanBytes(*module_bytes).to_string()
        };
        row(
            &module,
            if options.has_ordered_index { "yes" } else { "no" },
            &printable(name.as_bytes()),
        )
    });
    [row("Module", "Ordered index", "Plugin")]
        .into_iter()
        .chain(rows)
        .collect::<Vec<_>>()
        .join("\n")
}
