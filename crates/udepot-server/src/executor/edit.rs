//! What a fetch or an edit writes and answers, as a function of its key's value.

use std::time::SystemTime;

use bytes::Bytes;
use udepot_core::{Change, Expiry, MAX_RECORD_VALUE_BYTES, PutOptions, Value, Version};
use udepot_proto::command::{Action, Code, Count, Edit, Edited, Fault, Fetch, Head, Reply};
use udepot_proto::memcached::counter;

use super::data::{Answer, Data, head_of};

/// What to write, and the answer. The answer still lacks the version that the write gives.
pub(super) type Plan = (Change, Answer);

fn options(expiry: Expiry, version: Option<Version>) -> PutOptions {
    PutOptions::new().expiry(expiry).version(version.unwrap_or(0.into()))
}

fn expiry_of(old: &Head) -> Expiry {
    old.expiry.map_or(Expiry::Never, Expiry::At)
}

/// Options that keep all of `old` but its version, and its expiry if there is a new one.
fn keeping(old: &Head, expiry: Option<Expiry>, version: Option<Version>) -> PutOptions {
    let options = options(expiry.unwrap_or(expiry_of(old)), version);
    options.flags(old.flags).stale(old.is_stale).claimed(old.is_claimed)
}

fn edited(old: Option<Head>, value: Bytes, has_won: bool) -> Answer {
    let head = Head { bytes: value.len() as u64, ..old.unwrap_or_default() };
    Ok(Reply::Edited(Edited { head, value: Data::Made(value), is_new: old.is_none(), has_won }))
}

fn store(old: Option<Head>, value: Bytes, options: PutOptions) -> Plan {
    (Change::put_with(value.clone(), options), edited(old, value, false))
}

fn refuse(fault: Fault) -> Plan {
    (Change::Keep, Err(fault))
}

fn not_a_number() -> Plan {
    refuse(Fault::new(Code::NotANumber, "the value is not a decimal number"))
}

/// Whether the fetch wins the right to replace the value.
#[inline]
pub(super) fn wins(fetch: &Fetch, old: &Head) -> bool {
    let is_due = |(limit, is_touched): (SystemTime, bool)| match fetch
        .touch
        .filter(|_| is_touched)
        .unwrap_or(expiry_of(old))
    {
        Expiry::At(time) => time < limit,
        Expiry::After(span) => SystemTime::now().checked_add(span).is_some_and(|time| time < limit),
        _ => false,
    };
    fetch.claims && !old.is_claimed && (old.is_stale || fetch.recache.is_some_and(is_due))
}

pub(super) fn plan_fetch(fetch: &Fetch, old: Option<&Value>) -> Plan {
    let Some(old) = old else {
        let Some(expiry) = fetch.vivify else { return (Change::Keep, Ok(Reply::Absent)) };
        let options = options(expiry, fetch.version).claimed(true);
        return (Change::put_with("", options), edited(None, Bytes::new(), true));
    };
    let (head, value) = (head_of(old), Bytes::copy_from_slice(old));
    let wins = wins(fetch, &head);
    // A value in chunks cannot be given its version again.
    let version = (value.len() <= MAX_RECORD_VALUE_BYTES).then_some(head.version);
    let options = keeping(&head, fetch.touch, version).claimed(wins || head.is_claimed);
    let writes = wins || fetch.touch.is_some();
    let change = if writes { Change::put_with(value.clone(), options) } else { Change::Keep };
    (
        change,
        if wins {
            edited(Some(head), value, true)
        } else {
            Ok(Reply::Value(head, Data::Made(value)))
        },
    )
}

pub(super) fn plan_edit(Edit { action, expected, version }: &Edit, old: Option<&Value>) -> Plan {
    let Some(old) = old else {
        return match *action {
            Action::Count(Count { initial: Some((number, expiry)), .. }) => {
                store(None, number.to_string().into(), options(expiry, *version))
            }
            Action::Extend { ref more, initial: Some((flags, expiry)), .. } => {
                store(None, more.clone(), options(expiry, *version).flags(flags))
            }
            _ => (Change::Keep, Ok(Reply::Absent)),
        };
    };
    // memcached asks this before it compares versions.
    if old.is_empty() && matches!(action, Action::Count(_)) {
        return not_a_number();
    }
    let head = head_of(old);
    let (current, expected) = (u64::from(head.version), expected.map(u64::from));
    let is_late = matches!(action, Action::PutLate { .. }) && expected < Some(current);
    if expected.is_some_and(|expected| expected != current) && !is_late {
        let fault = Fault::new(Code::ConditionFailed, "the key has another version");
        return refuse(Fault { current: Some(head.version), ..fault });
    }
    let keeping = |expiry| keeping(&head, expiry, *version);
    let (value, options): (Bytes, _) = match action {
        Action::Extend { more, max_bytes, .. } if old.len() + more.len() > *max_bytes => {
            let message =
                format!("the value would have over {max_bytes} bytes, which is the limit");
            return refuse(Fault::new(Code::TooLarge, message));
        }
        Action::Extend { more, is_in_front, .. } => {
            let parts = if *is_in_front { [more, &old[..]] } else { [&old[..], more] };
            (parts.concat().into(), keeping(None).stale(false).claimed(false))
        }
        &Action::Count(Count { delta, is_down, touch, .. }) => {
            let Some(number) = counter(old) else { return not_a_number() };
            let number =
                if is_down { number.saturating_sub(delta) } else { number.wrapping_add(delta) };
            let digits = Bytes::from(number.to_string());
            // Without options the store keeps the deadline itself. A trip through the system's
            // clock for each count could make the deadline drift.
            if touch.is_none() && version.is_none() {
                return (Change::put(digits.clone()), edited(Some(head), digits, false));
            }
            (digits, keeping(touch))
        }
        &Action::Invalidate { is_stale, empties, expiry } => {
            let options = keeping(expiry).stale(is_stale).claimed(false);
            if empties {
                (Bytes::new(), options.flags(0))
            } else {
                (Bytes::copy_from_slice(old), options)
            }
        }
        Action::PutLate { value, flags, .. } if is_late => {
            (value.clone(), keeping(None).flags(*flags).stale(true))
        }
        Action::PutLate { value, flags, expiry } => {
            (value.clone(), options(*expiry, *version).flags(*flags))
        }
    };
    store(Some(head), value, options)
}
