//! The members of a replicated group.

use udepot_proto::command::{ClusterCommand, Command, Reply};

use crate::calls::Target;
use crate::error::check_length;
use crate::{ClusterStatus, Error, Result};

const MAX_ADDRESS_BYTES: u64 = 1024;

async fn call(target: &Target, command: ClusterCommand) -> Result<Reply> {
    target.only_link("a call on a cluster")?.call(target.request(Command::Cluster(command))).await
}

methods! {
    /// Describes the replicated group, as the member that the client is connected to knows it.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the server is not a member of a group, or if the handle has several
    /// servers. Also the errors of [reads](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// if let Ok(status) = client.cluster_status().await {
    ///     println!("the leader is {:?}", status.leader);
    /// }
    /// ```
    async fn cluster_status(&self) -> Result<ClusterStatus> {
        match call(&self.target, ClusterCommand::Status).await? {
            Reply::Cluster(status) => Ok(ClusterStatus::new(*status)),
            _ => Err(Error::unexpected()),
        }
    }

    /// Makes a node a member of the replicated group. `address` is where its peers reach it.
    ///
    /// # Errors
    ///
    /// [`Error::Forbidden`] unless the token has `admin` on `*`. Also the errors of
    /// [`cluster_status`](Self::cluster_status) and of [writes](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// if client.cluster_status().await.is_ok() {
    ///     client.add_member(4, "db4:7412").await?;
    /// }
    /// ```
    async fn add_member(&self, node: u64, address: &str) -> Result<()> {
        check_length("address", address.len() as u64, MAX_ADDRESS_BYTES)?;
        call(&self.target, ClusterCommand::Add { node, address: address.into() }).await.map(drop)
    }

    /// Ends a node's membership of the replicated group.
    ///
    /// # Errors
    ///
    /// The errors of [`add_member`](Self::add_member).
    ///
    /// # Examples
    ///
    /// ```
    /// if client.cluster_status().await.is_ok() {
    ///     client.remove_member(4).await?;
    /// }
    /// ```
    async fn remove_member(&self, node: u64) -> Result<()> {
        call(&self.target, ClusterCommand::Remove { node }).await.map(drop)
    }

    /// Hands the replicated group's leadership to `node`, or to a member that the leader chooses.
    ///
    /// # Errors
    ///
    /// The errors of [`add_member`](Self::add_member).
    ///
    /// # Examples
    ///
    /// ```
    /// if client.cluster_status().await.is_ok() {
    ///     client.transfer_leader(None).await?;
    /// }
    /// ```
    async fn transfer_leader(&self, node: Option<u64>) -> Result<()> {
        call(&self.target, ClusterCommand::TransferLeader { node }).await.map(drop)
    }
}
