//! What `check` and `repair` make of a damaged image.

use udepot_core::simulation::Fill;
use udepot_core::{Finding, Harm};
use udepot_fuzz::reached;

use crate::model::{Model, key_bytes, value_bytes};
use crate::specimen::{OPENED_AT_MS, Specimen};

/// Whether `check` finds nothing wrong.
pub fn passes(specimen: &Specimen, image: &[u8]) -> bool {
    let findings = specimen.shape.inspect(image, OPENED_AT_MS, None);
    findings.is_ok_and(|findings| findings.iter().all(|finding| finding.harm == Harm::None))
}

/// Repair saves only values that were written. It says so if one is old, or if a key is missing.
pub fn repair(specimen: &Specimen, image: &[u8], is_one_bit: bool, mut model: Model) {
    let mut saved = vec![None; specimen.keys];
    let mut sink = |fill: Fill<'_>| {
        if let Fill::Whole(name, value) = fill {
            let key = u32::from_le_bytes(name.key.try_into().expect("such keys were written"));
            assert!(value == value_bytes(name.flags, value.len()), "repair saves garbage");
            assert!(saved[key as usize].replace(name.flags).is_none(), "repair saves a key twice");
        }
        Ok(())
    };
    let Ok(findings) = specimen.shape.inspect(image, OPENED_AT_MS, Some(&mut sink)) else { return };
    let has = |harm, key: Option<usize>| {
        let names =
            |one: &Finding| key.is_none_or(|key| one.key.as_deref() == Some(&key_bytes(key)));
        findings.iter().any(|finding| finding.harm == harm && names(finding))
    };
    reached("repair loses a key", has(Harm::Lost, None));
    reached("repair corrects a bit", has(Harm::Correctable, None));
    reached("repair doubts a key", has(Harm::Doubtful, None));
    let has_cost = [Harm::Lost, Harm::Gap, Harm::Doubtful].into_iter().any(|harm| has(harm, None));
    assert!(!(is_one_bit && has_cost), "one flipped bit costs a repair keys: {findings:?}");
    for (key, flags) in saved.into_iter().enumerate() {
        let is_reported = match flags {
            Some(_) => has(Harm::Doubtful, Some(key)),
            None => has(Harm::Lost, None) || has(Harm::Gap, None),
        };
        assert!(
            is_reported || model.allows(key, flags),
            "repair is silent on key {key}, saved with flags {flags:?}: {findings:?}"
        );
    }
}
