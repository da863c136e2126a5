//! Snapshots and transactions. Each is a handle, which the functions on keys, scans and ranges take.

use crate::pointers::result;
use crate::status::{run, udepot_status};
use crate::store::{STORES, udepot_store};

/// Gives a handle that reads the store as it is now, whatever is written later. udepot_pool_open() on
/// it gives the other pools at that moment. Release it soon with udepot_close().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_snapshot(
    store: udepot_store,
    snapshot: *mut udepot_store,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let snapshot = unsafe { result("snapshot", snapshot) }?;
        snapshot.id = STORES.insert(store.get()?.snapshot()?)?;
        Ok(())
    })
}

/// Gives a handle on a new serializable transaction, to be released by udepot_close(). Its puts,
/// deletes and increments wait for udepot_commit(), and its reads see them. udepot_pool_open() on it
/// gives the other pools. Any call on it may return UDEPOT_CONFLICT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_begin(
    store: udepot_store,
    transaction: *mut udepot_store,
) -> udepot_status {
    run(|| {
        // SAFETY: the crate's contract.
        let transaction = unsafe { result("transaction", transaction) }?;
        transaction.id = STORES.insert(store.get()?.begin()?)?;
        Ok(())
    })
}

/// Carries out all of a transaction's writes or none, even across a crash.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_commit(transaction: udepot_store) -> udepot_status {
    run(|| transaction.get()?.commit())
}

/// Ends a transaction without its writes. UDEPOT_OK says that what it has read was sound.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_rollback(transaction: udepot_store) -> udepot_status {
    run(|| transaction.get()?.rollback())
}

/// Starts a transaction's next try after UDEPOT_CONFLICT, once it is its turn. After 64 tries it
/// returns UDEPOT_CONFLICT itself.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_restart(transaction: udepot_store) -> udepot_status {
    run(|| transaction.get()?.restart())
}
