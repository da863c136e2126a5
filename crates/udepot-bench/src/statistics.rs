//! One figure over several rounds.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Spread {
    /// `None` for no values.
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (&min, &max) = (values.first()?, values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { median, min, max })
    }

    /// A figure that was measured once.
    pub(crate) fn once(value: f64) -> Self {
        Self { median: value, min: value, max: value }
    }

    pub(crate) fn scaled(self, factor: f64) -> Self {
        Self { median: self.median * factor, min: self.min * factor, max: self.max * factor }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_value_or_between_the_middle_two() {
        let spread = |median, min, max| Some(Spread { median, min, max });
        assert_eq!(Spread::of([]), None);
        assert_eq!(Spread::of([7.0]), spread(7.0, 7.0, 7.0));
        assert_eq!(Spread::of([100.0, 1.0, 2.0]), spread(2.0, 1.0, 100.0));
        assert_eq!(Spread::of([4.0, 100.0, 1.0, 2.0]), spread(3.0, 1.0, 100.0));
    }
}
