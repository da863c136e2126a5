//! The results that are not one comparison: single figures, and sweeps over depths.

use serde::Serialize;

use super::comparison::Summary;
use crate::statistics::Spread;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// A result that is one number.
#[derive(Serialize)]
pub(super) struct Figure {
    pub(super) name: String,
    pub(super) measured: Spread,
    pub(super) target: Option<Target>,
    /// By the median.
    pub(super) is_met: Option<bool>,
}

/// One kind of work at several depths.
#[derive(Serialize)]
pub(super) struct Sweep {
    pub(super) work: String,
    pub(super) points: Vec<(u32, Summary)>,
}
