//! `rebalance` and `placement`.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use indicatif::{HumanBytes, ProgressBar};
use serde_json::json;
use udepot_client::{Placement, Progress, Rebalancer, Server, Stage};

use crate::arguments::{PlacementCommand, ServerList};
use crate::console::{Console, count, printable, progress};
use crate::exit::{Failure, Status, stop_flag};

const RESUME: &str = "run the same command again to resume the rebalance";

fn rebalancer(list: &ServerList) -> Result<Rebalancer> {
    Ok(list.access.builder(&list.servers)?.rebalancer()?)
}

fn doing(stage: Stage) -> &'static str {
    match stage {
        Stage::Checking => "checking",
        Stage::Preparing => "preparing",
        Stage::Copying => "copying",
        Stage::Cleaning => "cleaning",
        _ => "working",
    }
}

pub(crate) fn rebalance(from: &ServerList, to: &str, console: &Console) -> Result<Status> {
    let (is_stopped, mut bar, mut has_begun) = (stop_flag()?, ProgressBar::hidden(), false);
    let report = |now: &Progress| {
        if now.keys == 0 {
            let (stage, total) = (doing(now.stage), now.total_keys);
            has_begun |= now.stage != Stage::Checking;
            bar.finish_and_clear();
            let keys = match now.stage {
                Stage::Preparing => "pools and plugins".into(),
                _ => format!("{} on the old servers", count(total, "key")),
            };
            // A reader that has gone must not stop the move.
            _ = console
                .say(json!({ "stage": stage, "total_keys": total }), format!("{stage}: {keys}"));
            bar = progress(stage, Some(total), "{human_pos} keys");
        }
        bar.set_position(now.keys);
        if is_stopped.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let result = rebalancer(from)?.rebalance(Server::list(to)?, report);
    bar.finish_and_clear();
    let Progress { copied_keys, copied_bytes, .. } = match result {
        Err(_) if is_stopped.load(Relaxed) => {
            return Err(Failure(Status::Stopped, format!("stopped: {RESUME}")).into());
        }
        Err(error) if has_begun => {
            return Err(anyhow::Error::new(error).context(format!("not finished ({RESUME})")));
        }
        result => result?,
    };
    console.say(
        json!({ "copied_keys": copied_keys, "copied_bytes": copied_bytes }),
        format!(
            "The new list is in force. This run copied {}, with {}.",
            count(copied_keys, "key"),
            HumanBytes(copied_bytes)
        ),
    )?;
    Ok(Status::Done)
}

pub(crate) fn run(command: &PlacementCommand, console: &Console) -> Result<Status> {
    match command {
        PlacementCommand::Show { list } => return show(list, console),
        PlacementCommand::Accept { list, name } => {
            rebalancer(list)?.accept(name)?;
            console.say(json!({ "accepted": name }), "")?;
        }
        PlacementCommand::Forget { list } => {
            rebalancer(list)?.forget()?;
            console.say(json!({ "forgotten": true }), "")?;
        }
    }
    Ok(Status::Done)
}

/// Goes on past a server that fails, and ends with that failure's status.
fn show(list: &ServerList, console: &Console) -> Result<Status> {
    let mut status = Status::Done;
    for (server, placement) in rebalancer(list)?.placements() {
        match placement {
            Ok(Some(Placement { name, epoch, is_moving, hash_tag, servers, .. })) => {
                let tag = hash_tag.map(|tag| printable(&tag));
                let text = format!(
                    "{server}: {name:?} in list {epoch}{}{}: {}",
                    if is_moving { ", which keys are moving to" } else { "" },
                    tag.as_ref().map_or(String::new(), |tag| format!(", with the hash tag {tag}")),
                    printable(servers.as_bytes())
                );
                let placement = json!({ "name": name, "epoch": epoch, "moving": is_moving, "hash_tag": tag, "servers": servers });
                console.say(json!({ "server": server, "placement": placement }), text)?;
            }
            Ok(None) => console.say(
                json!({ "server": server, "placement": null }),
                format!("{server}: no placement"),
            )?,
            Err(error) => {
                let error = anyhow::Error::new(error).context(server);
                status = Status::of(&error);
                console.fail(&error, status);
            }
        }
    }
    Ok(status)
}
