//! Where flags come from: the command line, then the environment, then a TOML file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};
use toml::{Table, Value};

use crate::flags::Flags;

const PREFIX: &str = "UDEPOT_";
const MAX_FILE_BYTES: u64 = 1 << 20;

fn variable(flag: &Arg) -> String {
    format!("{PREFIX}{}", flag.get_id().as_str().to_uppercase())
}

/// An error is also how `--help` and `--version` end.
pub(crate) fn gather() -> Result<Flags, clap::Error> {
    let mut command = Flags::command().mut_args(|flag| {
        let name = variable(&flag);
        flag.env(name).hide_env_values(true)
    });
    let known: Vec<_> = command.get_arguments().map(variable).collect();
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        // Others may have the prefix: Kubernetes gives it to those of a service called udepot.
        if name.starts_with(PREFIX) && !known.contains(&name) {
            tracing::warn!("the variable {name:?} is not a setting{}", suggestion(&name, &known));
        }
    }
    if let Some(path) = command.clone().try_get_matches()?.get_one::<PathBuf>("config") {
        let defaults = read(path).with_context(|| format!("cannot use {path:?}"));
        let defaults = defaults
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{error:#}\n")))?;
        for (id, values) in defaults {
            command = command.mut_arg(id, |flag| flag.default_values(values));
        }
    }
    Flags::from_arg_matches(&command.try_get_matches()?)
}

fn suggestion(name: &str, known: &[String]) -> String {
    let likeness = |other: &str| {
        strsim::jaro(
            &name.trim_start_matches(PREFIX).to_lowercase(),
            &other.trim_start_matches(PREFIX).to_lowercase(),
        )
    };
    let best = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    best.filter(|best| likeness(best) > 0.75)
        .map_or(String::new(), |best| format!("; did you mean {best:?}?"))
}

/// The id and the values of each flag that the file sets.
fn read(path: &Path) -> Result<Vec<(String, Vec<String>)>> {
    let mut text = String::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is longer than 1 MiB");
    let command = Flags::command();
    let flags = || command.get_arguments().filter(|flag| flag.get_id() != "config");
    let mut settings: Vec<(String, _)> = Vec::new();
    for (key, value) in text.parse::<Table>()? {
        let id = key.replace('-', "_");
        let Some(flag) = flags().find(|flag| flag.get_id() == &id) else {
            let known: Vec<_> = flags().filter_map(Arg::get_long).map(String::from).collect();
            let hint = if value.is_table() {
                "; the file has no tables".into()
            } else {
                suggestion(&key, &known)
            };
            bail!("the key {key:?} is not a setting{hint}");
        };
        ensure!(settings.iter().all(|(set, _)| *set != id), "the key {key:?} is given twice");
        settings.push((id, values(flag, value).with_context(|| format!("the key {key:?}"))?));
    }
    Ok(settings)
}

/// As they would be typed. Each is tried here, so that an error names the file.
fn values(flag: &Arg, value: Value) -> Result<Vec<String>> {
    let mut values = match value {
        Value::Array(values) if matches!(flag.get_action(), ArgAction::Append) => values,
        Value::Boolean(false) if matches!(flag.get_action(), ArgAction::Append) => Vec::new(),
        value => vec![value],
    };
    // With no value at all, the default listener could apply.
    if values.is_empty() && flag.get_id() == "memcache" {
        values.push("off".into());
    }
    let typed = |value| {
        let text = match value {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Boolean(flag) => flag.to_string(),
            other => bail!("it takes no {}", other.type_str()),
        };
        let alone =
            Arg::new("value").value_parser(flag.get_value_parser().clone()).ignore_case(true);
        let alone = alone
            .value_delimiter(flag.get_value_delimiter())
            .value_name(flag.get_long().unwrap_or_default().to_owned());
        if let Err(error) = Command::new("")
            .arg(alone)
            .disable_help_flag(true)
            .try_get_matches_from(["", "--", &text])
        {
            bail!("{}", error.to_string().trim_start_matches("error: ").trim_end());
        }
        Ok(text)
    };
    values.into_iter().map(typed).collect()
}
