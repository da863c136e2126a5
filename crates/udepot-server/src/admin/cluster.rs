//! What a member of a cluster shows on the admin port.

use std::fmt;

use http::StatusCode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use udepot_proto::command::MemberRole;
use udepot_replica::Standing;

use super::metrics::single;

const ROLES: [(Option<MemberRole>, &str); 4] = [
    (Some(MemberRole::Leader), "leader"),
    (Some(MemberRole::Follower), "follower"),
    (Some(MemberRole::Learner), "learner"),
    (None, "joining"),
];

#[derive(Debug)]
pub(super) struct ClusterMetrics(pub(super) Standing);

impl ClusterMetrics {
    /// Whether the node has a leader, a vote, and a store that may be read.
    pub(super) fn is_ready(&self) -> bool {
        let Standing { role, is_readable, status, .. } = &self.0;
        *is_readable
            && status.leader.is_some()
            && matches!(role, Some(MemberRole::Leader | MemberRole::Follower))
    }

    /// The answer to `/ready`.
    pub(super) fn readiness(&self) -> (StatusCode, String) {
        let Standing { role, lag, status, .. } = &self.0;
        let (_, role) = ROLES.iter().find(|(one, _)| one == role).expect("every role is listed");
        let leader = status.leader.map_or("none".into(), |node| node.to_string());
        let (code, verdict) = if self.is_ready() {
            (StatusCode::OK, "ready")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready")
        };
        (code, format!("{verdict}\nrole: {role}\nleader: {leader}\nlag: {lag}\n"))
    }
}

impl Collector for ClusterMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (encoder, Standing { role, lag, status, .. }) = (&mut encoder, &self.0);
        for (name, help, value) in [
            (
                "cluster_has_leader",
                "Whether this node knows of a leader.",
                status.leader.is_some().into(),
            ),
            ("cluster_term", "The number of the latest election.", status.term),
            (
                "cluster_members",
                "The members, with and without a vote.",
                status.members.len() as u64,
            ),
            ("cluster_applied_entry", "The last entry that this node has applied.", status.applied),
            ("cluster_lag_entries", "Committed entries that this node has yet to apply.", *lag),
        ] {
            single(encoder, name, help, ConstGauge::new(value as i64))?;
        }
        let mut family = encoder.encode_descriptor(
            "cluster_role",
            "This node's role.",
            None,
            MetricType::Gauge,
        )?;
        for (one, name) in ROLES {
            ConstGauge::new(i64::from(one == *role))
                .encode(family.encode_family(&[("role", name)])?)?;
        }
        let help = "On the leader, the entries that each voter lacks.";
        let mut family = encoder.encode_descriptor(
            "cluster_member_lag_entries",
            help,
            None,
            MetricType::Gauge,
        )?;
        let voters = status.members.iter().filter(|member| member.role != MemberRole::Learner);
        voters.filter_map(|member| Some((member.node, member.lag?))).try_for_each(|(node, lag)| {
            ConstGauge::new(lag as i64).encode(family.encode_family(&[("node", node)])?)
        })
    }
}
