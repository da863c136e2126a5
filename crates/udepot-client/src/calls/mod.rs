//! Turns each operation into requests to the right servers, and their replies into its result.
//!
//! This layer lies between the public handles and the [links](crate::link). It is all async, and
//! knows nothing of the handles.

mod download;
mod keys;
mod load;
mod many;
mod plugins;
mod pools;
mod ranges;
mod route;
mod scans;
mod target;
mod transaction;
mod until_error;
mod upload;
mod view;

pub(crate) use download::Opened;
pub(crate) use keys::found;
pub(crate) use plugins::{bounded_copy, plugin_name};
pub(crate) use pools::{list_pools, list_pools_by};
pub(crate) use ranges::Values;
pub(crate) use scans::steps;
pub(crate) use target::{Cluster, Target};
pub(crate) use upload::{Upload, stored};
