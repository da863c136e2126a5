//! `cluster`.

use anyhow::Result;
use serde_json::{Value, json};
use udepot_client::{BlockingClient, ClusterStatus, Member, Role};

use crate::arguments::{ClusterCommand, GroupAt};
use crate::console::{Console, printable};
use crate::exit::Status;

pub(crate) fn run(command: &ClusterCommand, console: &Console) -> Result<Status> {
    let connect =
        |group: &GroupAt| -> Result<BlockingClient> { group.access.connect(&group.address) };
    match command {
        ClusterCommand::Status { group } => {
            let status = connect(group)?.cluster_status()?;
            console.say(object(&status), table(&status))?;
        }
        ClusterCommand::Add { group, node, peer_address } => {
            connect(group)?.add_member(*node, peer_address)?;
            console.say(json!({ "added": node }), "")?;
        }
        ClusterCommand::Remove { group, node } => {
            connect(group)?.remove_member(*node)?;
            console.say(json!({ "removed": node }), "")?;
        }
        ClusterCommand::TransferLeader { group, node } => {
            connect(group)?.transfer_leader(*node)?;
            console.say(json!({ "transferred_to": node }), "")?;
        }
    }
    Ok(Status::Done)
}

fn role(member: &Member) -> &'static str {
    match member.role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
        _ => "other",
    }
}

fn silent_ms(member: &Member) -> Option<u64> {
    member.silence.map(|time| time.as_millis() as u64)
}

fn object(status: &ClusterStatus) -> Value {
    let members = status.members.iter().map(|member| {
        json!({
            "node": member.node,
            "address": member.address,
            "role": role(member),
            "lag": member.lag,
            "silent_ms": silent_ms(member),
        })
    });
    json!({
        "node": status.node,
        "leader": status.leader,
        "term": status.term,
        "applied": status.applied,
        "members": members.collect::<Value>(),
    })
}

fn table(status: &ClusterStatus) -> String {
    let ClusterStatus { node, leader, term, applied, .. } = status;
    let leader =
        leader.map_or("no leader is known".into(), |leader| format!("the leader is node {leader}"));
    let summary =
        format!("Node {node} is in term {term} and has applied entry {applied}, and {leader}.");
    let row = |[node, role, lag, silence, address]: [&str; 5]| {
        format!("{node:>6}  {role:<8}  {lag:>10}  {silence:>10}  {address}")
    };
    let rows = status.members.iter().map(|member| {
        row([
            &member.node.to_string(),
            role(member),
            &member.lag.map_or("-".into(), |lag| lag.to_string()),
            &silent_ms(member).map_or("-".into(), |ms| format!("{ms} ms")),
            &printable(member.address.as_bytes()),
        ])
    });
    let header = row(["Node", "Role", "Lag", "Silent for", "Address"]);
    [summary, header].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}
