//! Checking, repairing, opening and then using a damaged image. libFuzzer's limits bound the memory.
#![no_main]

mod damage;
mod inspect;
mod model;
mod specimen;

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use udepot_core::simulation::take_reached;
use udepot_core::{Error, PutOptions, Result};
use udepot_fuzz::host::{Host, SECTOR_BYTES, Shape};
use udepot_fuzz::reached;
use udepot_io::simulated::Disk;

use damage::{Damage, Edit};
use model::{Model, Stored, key_bytes, value_bytes};
use specimen::{OPENED_AT_MS, Specimen};

static SPECIMENS: LazyLock<Vec<Specimen>> = LazyLock::new(Specimen::all);

#[derive(Arbitrary, Debug)]
struct Input {
    specimen: u8,
    /// How many writes follow the opening. It also seeds them.
    writes: u8,
    harm: Harm,
}

#[derive(Arbitrary, Debug)]
enum Harm {
    Accidents(Damage, Vec<Damage>),
    Forgery(Edit, Vec<Edit>),
    Truncation { sectors: u16 },
}

fuzz_target!(init: { LazyLock::force(&SPECIMENS); }, |input: Input| {
    let specimen = &SPECIMENS[usize::from(input.specimen) % SPECIMENS.len()];
    let mut image = specimen.image.clone();
    take_reached();
    match input.harm {
        Harm::Accidents(first, more) => {
            [first].iter().chain(&more).for_each(|damage| damage.apply(specimen, &mut image));
            use_damaged(specimen, &image, input.writes);
        }
        Harm::Forgery(first, more) => {
            [first].iter().chain(&more).for_each(|edit| edit.apply(&mut image));
            use_forged(specimen, &image, input.writes);
        }
        Harm::Truncation { sectors } => {
            image.truncate(usize::from(sectors) * SECTOR_BYTES % image.len());
            match open(specimen.shape, &image).err() {
                Some(Error::Truncated { .. }) => reached("a truncated store is refused", true),
                Some(Error::NotAStore { .. }) if image.len() < udepot_log::superblock::BYTES => {}
                other => panic!("a truncated store gives {other:?}"),
            }
        }
    }
    take_reached().into_keys().for_each(|event| reached(event, true));
});

fn open(shape: Shape, image: &[u8]) -> Result<Host> {
    let disk = Disk::new(image.to_vec(), SECTOR_BYTES, 0);
    Host::open(&disk, shape, OPENED_AT_MS, false)
        .inspect_err(|error| assert!(disk.image() == image, "the image changed before: {error}"))
}

/// Each key gives its right value or an error, also after more writes and another opening.
fn use_damaged(specimen: &Specimen, image: &[u8], writes: u8) {
    let is_harmless = damage::is_harmless(specimen, image);
    let model = || Model::new(specimen.keys, &specimen.writes, damage::droppable(specimen, image));
    let is_one_bit = damage::is_one_bit(specimen, image);
    inspect::repair(specimen, image, is_one_bit, model());
    // What passes the check must open, and serve every key.
    let passes = inspect::passes(specimen, image);
    reached("a damaged store fails the check", !passes);
    assert!(passes || image != specimen.image, "a sound store fails the check");
    let is_harmless = is_harmless || passes;
    let mut host = match open(specimen.shape, image) {
        Ok(host) => host,
        Err(error) if is_one_bit => panic!("one flipped bit stops the opening: {error}"),
        Err(Error::Damaged { what, .. }) if !is_harmless => return reached(what, true),
        Err(Error::NotAStore { .. } | Error::NewerFormat { .. }) if !is_harmless => {
            return reached("a store is no longer recognised", true);
        }
        Err(error) => panic!("the store does not open: {error}"),
    };
    reached("a damaged tail is replayed", !is_harmless && !specimen.superblock.closed);
    reached("a damaged store that was closed opens", !is_harmless && specimen.superblock.closed);
    reached("some damage is harmless", is_harmless && image != specimen.image);
    let excuse = |error| match error {
        Error::Damaged { what, .. } if !is_harmless => reached(what, true),
        error => panic!("a request fails without cause: {error}"),
    };
    let check = |host: &mut Host, model: &mut Model| {
        host.audit();
        for key in 0..specimen.keys {
            match host.ask(async |store| store.get(key_bytes(key)).await) {
                Ok(value) => {
                    reached("an unsealed end is dropped", model.observe(key, value.as_ref()))
                }
                Err(error) => excuse(error),
            }
        }
    };
    let mut model = model();
    check(&mut host, &mut model);
    write(specimen, &mut host, writes, |key, result| match result {
        Ok(stored) => model.set(key, stored),
        Err(error) => excuse(error),
    });
    reached("a damaged store is cleaned", !is_harmless && host.store.stats().relocated_bytes > 0);
    let disk = host.disk.clone();
    host.close().expect("a store that opened closes");
    let host = Host::open(&disk, specimen.shape, OPENED_AT_MS, false);
    check(&mut host.expect("a store that closed opens"), &mut model);
}

/// A checksum is no defence against whoever can write the file, so any answer will do.
fn use_forged(specimen: &Specimen, image: &[u8], writes: u8) {
    // With tables of the real size, the index takes the memory that it would in a real store.
    let shape = Shape { bucket_bits: u32::MAX, ..specimen.shape };
    reached("a forged store is checked", shape.inspect(image, OPENED_AT_MS, None).is_ok());
    let repaired = shape.inspect(image, OPENED_AT_MS, Some(&mut |_| Ok(())));
    reached("a forged store is repaired", repaired.is_ok());
    let Ok(mut host) = open(shape, image) else {
        return reached("a forged superblock is refused", true);
    };
    reached("a forged superblock is accepted", true);
    for key in 0..specimen.keys {
        let value = host.ask(async |store| store.get(key_bytes(key)).await);
        reached("a forged store fails a read", value.is_err());
    }
    write(specimen, &mut host, writes, |_, result| {
        reached("a forged store refuses a write", result.is_err());
    });
    reached("a forged store closes", host.close().is_ok());
}

/// Puts and deletes keys, tells `note` what each then holds, and lets the store rest.
fn write(
    specimen: &Specimen,
    host: &mut Host,
    writes: u8,
    mut note: impl FnMut(usize, Result<Option<Stored>>),
) {
    let mut random = fastrand::Rng::with_seed(writes.into());
    for turn in 0..=writes {
        let (key, flags) = (random.usize(..specimen.keys), random.u32(..));
        let len = random.usize(..=specimen.value_bytes);
        let result = host.ask(async |store| {
            if turn % 4 == 3 {
                return store.delete(key_bytes(key)).await.map(|_| None);
            }
            let options = PutOptions::new().flags(flags);
            let version = store.put_with(key_bytes(key), value_bytes(flags, len), options).await?;
            Ok(Some(Stored { version, flags, len }))
        });
        note(key, result);
    }
    host.rest();
}
