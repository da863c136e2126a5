//! What clients do in a life.

use udepot_core::Condition;

use crate::call::{Call, Clearing, Verb};
use crate::faults::Damage;
use crate::features::POOL_NAMES;
use crate::life::Life;
use crate::profile::Profile;
use crate::world::World;

fn read_all(life: &mut Life<'_>) {
    let Profile { keys, features, .. } = life.world.profile;
    for key in 0..keys {
        (0..features.sides(key)).for_each(|side| life.request(key, Verb::Get(side), 16));
    }
    life.drain();
}

/// Random requests, and then a crash or a close.
pub(crate) fn serve(life: &mut Life<'_>) {
    let profile = life.world.profile.clone();
    if life.world.dice.below(profile.keys) < profile.requests / 2 {
        read_all(life);
    }
    // With no other pool, the default one is the only one that can have an order.
    if profile.features.is_ordered && profile.features.pools == 1 {
        life.call(Call::SetOrdered(0, true), profile.depth);
    }
    let requests = profile.requests / 4 + life.world.dice.below(profile.requests);
    let decays_at =
        life.world.dice.one_in(profile.damage_odds).then(|| life.world.dice.below(requests));
    for turn in 0..requests {
        let world = &mut *life.world;
        // Damage is told from a torn write only once the log is sealed, so nothing may prevent that.
        if decays_at == Some(turn)
            && !world.weather.has_failed_write
            && world.weather.crash.is_none()
        {
            (world.weather.error_odds, world.weather.ambush_odds) = (0, 0);
            world.decay();
        }
        if world.dice.one_in(50) {
            world.maybe_step_clock();
        }
        if profile.features.chunking.is_some() && life.world.dice.one_in(60) {
            race_patches(life);
        }
        let capacity_bytes = life.stats().capacity_bytes;
        let call = Call::draw(life.world, capacity_bytes);
        life.call(call, profile.depth);
    }
    if life.world.weather.has_failed_read && decays_at.is_none() && life.world.dice.one_in(4) {
        // Reads that failed earlier excuse nothing once they have stopped.
        life.world.weather.error_odds = 0;
        life.pass_time();
        life.world.weather.has_failed_read = false;
        (0..30).for_each(|key| life.request(key % profile.keys, plain_put(&profile, None), 4));
    }
    if decays_at.is_some() || life.world.dice.one_in(10) {
        life.world.weather.misdirects_next = false;
        life.rest();
    }
    if life.world.dice.one_in(8) {
        life.close();
    }
}

/// Stores a large value, and then keeps several patches of it in flight. A patch reads the chunks at
/// its two ends one after the other, and random requests would hardly ever change a chunk in between.
fn race_patches(life: &mut Life<'_>) {
    let Profile { keys, value_bytes: len, depth, .. } = life.world.profile;
    let key = life.world.dice.below(keys);
    let put = Verb::Put { len, flags: 0, lifetime_ms: None, condition: Condition::Always };
    life.request(key, put, depth);
    life.drain();
    for _ in 0..12 {
        // Each ends in the same chunk.
        let patch = Verb::Patch([life.world.dice.below(50), 90]);
        let verb = life.world.dice.pick(&[patch, patch, Verb::Get(0)]);
        life.request(key, verb, depth.min(4));
    }
}

fn plain_put(profile: &Profile, lifetime_ms: Option<u64>) -> Verb {
    let len = profile.value_bytes.min(profile.features.record_bytes());
    Verb::Put { len, flags: 0, lifetime_ms, condition: Condition::Always }
}

/// With the faults over, the store must read, delete everything, and take writes again.
pub(crate) fn recuperate(life: &mut Life<'_>) {
    let Profile { keys, features, .. } = life.world.profile;
    read_all(life);
    (0..keys).for_each(|key| life.request(key, Verb::Delete(Condition::Always), 8));
    life.drain();
    let keys_left = life.stats().keys;
    for (pool, name) in POOL_NAMES.into_iter().enumerate().skip(1) {
        if life.handles[0].pool(name).is_ok() {
            life.call(Call::Pool(pool, Clearing::Drop), 1);
        }
    }
    if features.is_ordered {
        life.call(Call::SetOrdered(0, false), 1);
    }
    (life.world.profile.features.quota_bytes, life.world.profile.features.is_ordered) =
        (None, false);
    // Chunks, and what was cleared, go in the background.
    if features.chunking.is_some()
        || features.clear_odds != 0
        || features.pools > 1
        || features.is_ordered
    {
        life.pass_time();
    }
    let is_sound = |life: &Life<'_>| {
        let World { weather, damage, .. } = &*life.world;
        weather.crash.is_none()
            && !weather.has_failed_read
            && !weather.has_failed_write
            && !matches!(damage, Damage::Anywhere)
    };
    if is_sound(life) {
        assert_eq!(
            (keys_left, life.store.index_entries(), life.stats().used_bytes),
            (0, 0, 0),
            "P6: deleted keys still take space"
        );
    }
    // Nor may keys that have expired stand in the way.
    let brief = plain_put(&life.world.profile, Some(2000));
    (0..keys).rev().for_each(|key| life.request(key, brief, 8));
    life.drain();
    life.world.clock.advance(2000);
    life.full_refusals = 0;
    let put = plain_put(&life.world.profile, None);
    (0..keys.min(life.world.profile.fitting_keys())).for_each(|key| life.request(key, put, 8));
    life.drain();
    assert!(life.full_refusals == 0 || !is_sound(life), "P6: a store with no live key is full");
    life.world.profile.features.is_ordered = features.is_ordered;
    life.close();
}
